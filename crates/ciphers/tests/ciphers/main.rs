//! What every cipher must do.

mod conformance;
