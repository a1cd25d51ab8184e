//! Drafts: changes kept beside the workspace until someone applies them.
