//! Clearing key state that no destructor reaches: copies left by moves, spilled registers, and the
//! tables of crates that do not wipe their own.

/// More stack than a batch takes, apart from the tables of the HC ciphers.
pub(crate) const BATCH_STACK_BYTES: usize = 16 << 10;

/// Runs `work`, then zeroes the first `STACK_BYTES` of the stack that it ran on.
pub(crate) fn wiping_stack<const STACK_BYTES: usize, T>(work: impl FnOnce() -> T) -> T {
    /// Inlined, the secrets would lie in the caller's frame, above what is wiped.
    #[inline(never)]
    fn below<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    let result = below(work);
    zeroize::zeroize_stack::<STACK_BYTES>();
    result
}
