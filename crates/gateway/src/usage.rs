//! The tokens of one call, in terms that are the same for every provider.

/// What one call used.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tokens {
    /// All of the prompt, whether cached or not.
    pub(crate) input: u64,
    /// The part of the input that was read from a cache.
    pub(crate) cached: u64,
    /// The part of the input that was written to a cache, and the part of that which is kept for an hour.
    pub(crate) written: u64,
    pub(crate) written_for_an_hour: u64,
    /// Reasoning included.
    pub(crate) output: u64,
}
