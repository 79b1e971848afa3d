//! One side of a comparison. Each runs in a process of its own, since the libraries read their
//! settings from the environment once.

use std::process::Command;

use flexcrypt_benches::Result;
use flexcrypt_benches::batch::FLAKE_BYTES;

const KERNEL: &str = "FLEXCRYPT_KERNEL";
/// What hides AES and carry-less multiplication from OpenSSL and AWS-LC, and leaves vector code.
const MASK: (&str, &str) = if cfg!(any(target_arch = "arm", target_arch = "aarch64")) {
    // NEON alone.
    ("OPENSSL_armcap", "1")
} else {
    // AES-NI and PCLMULQDQ, then their wide forms. Without the second word OpenSSL drops AVX2 too.
    ("OPENSSL_ia32cap", "~0x200000200000000:~0x60000000000")
};

/// What hides AVX-512 from them, on x86.
const AVX2_MASK: &str = ":~0xc0230000";

#[derive(Clone, Copy, PartialEq)]
pub struct Contender {
    is_openssl: bool,
    name: &'static str,
    kernel: Option<&'static str>,
    mask: Option<&'static str>,
}

impl Contender {
    /// Anything that `probe` knows.
    pub fn probe(name: &'static str) -> Self {
        Self { is_openssl: false, name, kernel: None, mask: None }
    }

    pub fn openssl(name: &'static str) -> Self {
        Self { is_openssl: true, ..Self::probe(name) }
    }

    pub fn on_kernel(self, kernel: &'static str) -> Self {
        Self { kernel: Some(kernel), ..self }
    }

    pub fn without_aes(self) -> Self {
        Self { mask: Some(MASK.1), ..self }
    }

    pub fn on_avx2(self) -> Self {
        Self { mask: Some(AVX2_MASK), ..self.on_kernel("avx2") }
    }

    pub fn bytes_per_second(self) -> Result<f64> {
        let mut command;
        if self.is_openssl {
            command = Command::new("openssl");
            // Without -elapsed it divides by its user CPU time, and so gains on a busy machine.
            command.args(["speed", "-elapsed", "-mr", "-seconds", "1", "-bytes"]);
            command.args([&FLAKE_BYTES.to_string(), "-evp", self.name]);
        } else {
            command = Command::new(std::env::current_exe()?);
            command.args(["--probe", self.name]);
        }
        command.env_remove(KERNEL).envs(self.kernel.map(|kernel| (KERNEL, kernel)));
        command.env_remove(MASK.0).envs(self.mask.map(|mask| (MASK.0, mask)));
        let program = command.get_program().to_owned();
        let output = (command.output())
            .map_err(|error| format!("cannot run {program:?}: {error}; is it installed?"))?;

        // OpenSSL's line is `+F:number:name:rate`.
        let text = String::from_utf8_lossy(&output.stdout);
        let line = text.lines().find(|line| !self.is_openssl || line.starts_with("+F:"));
        let rate = line.and_then(|line| line.rsplit(':').next()?.parse().ok());
        rate.filter(|&rate| output.status.success() && rate > 0.0).ok_or_else(|| {
            let complaint = String::from_utf8_lossy(&output.stderr);
            format!("{program:?} gave no rate for {}: {}", self.name, complaint.trim()).into()
        })
    }
}
