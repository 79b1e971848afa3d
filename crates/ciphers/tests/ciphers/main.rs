//! What every cipher must do, and the published vectors that it must match.

mod conformance;
mod vectors;
