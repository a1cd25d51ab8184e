//! The exec gate: judges every exec in the tree.
