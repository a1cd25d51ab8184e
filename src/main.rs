#![cfg_attr(not(test), no_main)]

#[cfg(not(test))]
#[allow(unsafe_code)]
#[path = "sys/entry.rs"]
mod entry;
