//! The audit log: versioned JSON Lines.

pub struct Audit;

impl Audit {
    pub fn denial(&self, _: &crate::outcome::Denial) {}
}
