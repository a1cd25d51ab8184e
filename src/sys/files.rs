//! File calls that `nix` lacks.
