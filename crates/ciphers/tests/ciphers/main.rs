//! What every cipher must do, and the bytes that it must give for ever.

mod conformance;
mod frozen;
mod registry;
mod sealed;
