//! Profile + host → what to enforce, as plain data.
