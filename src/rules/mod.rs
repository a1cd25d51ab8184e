//! Which programs may start, and with which arguments.
