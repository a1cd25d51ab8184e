"""LangChain's own suite for sandboxes."""

import pytest
from langchain_agent_exec import AgentExecBackend
from langchain_tests.integration_tests import SandboxIntegrationTests

RELATIVE = "wants relative paths, but BackendProtocol.glob says that a path is always absolute"
FOLDERS = "wants folders, but BackendProtocol.glob says that only regular files are returned"
EXISTING = "wants an error, but BackendProtocol.write says that it overwrites an existing file"


def contradicts(name, reason):
    """The suite's own test of that name, as an expected failure."""

    @pytest.mark.xfail(reason=reason, raises=AssertionError)
    def test(self, sandbox_backend, sandbox_test_root):
        getattr(SandboxIntegrationTests, name)(self, sandbox_backend, sandbox_test_root)

    return test


class TestBackend(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        backend = AgentExecBackend(workspace=tmp_path_factory.mktemp("work"))
        with backend.sandbox:
            yield backend

    test_glob = contradicts("test_glob", RELATIVE)
    test_glob_basic_pattern = contradicts("test_glob_basic_pattern", RELATIVE)
    test_glob_hidden_files_explicitly = contradicts("test_glob_hidden_files_explicitly", RELATIVE)
    test_glob_with_character_class = contradicts("test_glob_with_character_class", RELATIVE)
    test_glob_with_question_mark = contradicts("test_glob_with_question_mark", RELATIVE)
    test_glob_with_directories = contradicts("test_glob_with_directories", FOLDERS)
    test_write_existing_file_fails = contradicts("test_write_existing_file_fails", EXISTING)
