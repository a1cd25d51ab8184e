//! Network for named hosts only.
