//! Seals batches of 16 flakes and does nothing else, for `benches/arm-instructions` to count.
//!
//! usage: seal CIPHER BATCHES

use std::hint::black_box;

use flexcrypt_core::Message;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, batches] = &arguments[..] else { panic!("usage: seal CIPHER BATCHES") };
    let crypt = flexcrypt_ciphers::by_name(name).expect("no such cipher");
    let mut flakes = vec![([0; 4096], vec![0; crypt.extra_bytes()]); 16];
    let mut batch: Vec<_> =
        flakes.iter_mut().map(|(data, extra)| Message::new([0; _], data, extra)).collect();
    for _ in 0..batches.parse().expect("BATCHES is a number") {
        crypt.seal(&[1; _], black_box(&mut batch));
    }
}
