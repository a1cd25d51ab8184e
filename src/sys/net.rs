//! What the network relay needs of the kernel and of libc.
