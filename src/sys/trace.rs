//! What the gate needs of ptrace and of other processes.
