//! A FlexCrypt volume as a folder or an image file, without root.

#[allow(dead_code, unused_imports)]
mod fs;
