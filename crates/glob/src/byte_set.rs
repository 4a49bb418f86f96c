//! A set of byte values, such as those that one `?` or class accepts.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ByteSet([u64; 4]);

impl ByteSet {
    pub(crate) const ANY: Self = Self([u64::MAX; 4]);

    pub(crate) fn insert(&mut self, byte: u8) {
        self.0[usize::from(byte / 64)] |= 1 << (byte % 64);
    }

    pub fn toggle(&mut self, byte: u8) {
        self.0[usize::from(byte / 64)] ^= 1 << (byte % 64);
    }

    pub(crate) fn inverted(self) -> Self {
        Self(self.0.map(|word| !word))
    }

    #[inline]
    pub fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 == 1
    }
}
