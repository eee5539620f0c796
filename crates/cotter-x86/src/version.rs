//! The cache can hold several translations of one address.

/// Which translation of an address is meant: one of the tool's versions, and how it is entered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Version(pub(crate) u16);

const RESUMED: u16 = 1 << 12;
const REPEATING: u16 = 1 << 13;

impl Version {
    /// The tool's versions are numbered below this.
    pub const LIMIT: u16 = RESUMED;

    /// One of the tool's.
    pub fn new(number: u16) -> Self {
        assert!(number < Self::LIMIT);
        Self(number)
    }

    /// The tool's number for it.
    pub fn number(self) -> u16 {
        self.0 % Self::LIMIT
    }

    /// The form for code that is entered in the usual way.
    pub(crate) fn ordinary(self) -> Self {
        Self(self.number())
    }

    /// The form for an instruction that a signal interrupted after the calls before it.
    #[must_use]
    pub fn resumed(self) -> Self {
        Self(self.0 | RESUMED)
    }

    /// Whether it is that form.
    pub fn is_resumed(self) -> bool {
        self.0 & RESUMED != 0
    }

    /// The form for the later iterations of a REP instruction.
    pub(crate) fn repeating(self) -> Self {
        Self(self.number() | REPEATING)
    }

    pub(crate) fn is_repeating(self) -> bool {
        self.0 & REPEATING != 0
    }

    /// What is added to an address to make a key of it. Programs do not use these bits.
    pub fn tag(self) -> u64 {
        u64::from(self.0) << 48
    }
}

/// Code that control can go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The guest's address.
    pub address: u64,
    /// Which translation of it.
    pub version: Version,
}

impl Target {
    /// What lookups search for.
    pub fn key(self) -> u64 {
        self.address.wrapping_add(self.version.tag())
    }
}
