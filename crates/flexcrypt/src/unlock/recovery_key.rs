//! Recovery keys: 160 random bits, in a form that survives paper.
//!
//! There are eight groups of five symbols of Crockford's base 32. The last of each group checks the
//! other four and the group's place, so a typo can be pointed at. It catches any one wrong symbol
//! and any two neighbours that were swapped.

use zeroize::Zeroizing;

use super::fill_random;
use crate::Result;

const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
const GROUPS: usize = 8;
const GROUP_SYMBOLS: usize = 5;
const SYMBOLS: usize = GROUPS * GROUP_SYMBOLS;
/// Longer text is no recovery key, however it is spaced.
const MAX_TYPED_BYTES: usize = 1024;

/// A new key, in its one true spelling.
pub(crate) fn generate() -> Result<Zeroizing<Vec<u8>>> {
    let mut symbols = Zeroizing::new([0; SYMBOLS]);
    fill_random(&mut *symbols)?;
    for (place, group) in symbols.chunks_mut(GROUP_SYMBOLS).enumerate() {
        group.iter_mut().for_each(|symbol| *symbol &= 31);
        group[GROUP_SYMBOLS - 1] = check_symbol(place, group);
    }
    Ok(spell(&*symbols))
}

/// The true spelling of what was typed, if that is a recovery key.
pub(crate) fn respell(typed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let symbols = symbols_of(typed);
    let is_sound = symbols.len() == SYMBOLS && soundness(&symbols).all(|sound| sound);
    is_sound.then(|| spell(&symbols))
}

/// What is wrong with text that is nearly a recovery key. Of other text it tells nothing.
pub(crate) fn typo(typed: &[u8]) -> Option<String> {
    let symbols = symbols_of(typed);
    let length = symbols.len();
    // After a symbol too few or too many, the groups line up with the end.
    let from_end = symbols.rchunks_exact(GROUP_SYMBOLS).zip((0..GROUPS).rev());
    let sound_from_end = from_end.filter(|&(group, place)| is_sound(place, group)).count();
    if soundness(&symbols).filter(|&sound| sound).count() + sound_from_end < GROUPS - 2 {
        return None;
    }
    let group = soundness(&symbols).position(|sound| !sound).map(|place| place + 1);
    Some(match (length, group) {
        (SYMBOLS, None) => return None,
        (SYMBOLS, Some(group)) => format!("the recovery key has a typo in group {group}"),
        (_, group) => format!(
            "the recovery key has {length} letters and digits, and not {SYMBOLS}; look at group {}",
            group.unwrap_or(GROUPS)
        ),
    })
}

/// Whatever is neither a letter nor a digit counts as spacing.
fn symbols_of(typed: &[u8]) -> Zeroizing<Vec<u8>> {
    let typed = if typed.len() > MAX_TYPED_BYTES { &[] } else { typed };
    let mut symbols = Zeroizing::new(Vec::with_capacity(typed.len()));
    for byte in typed.iter().filter(|byte| byte.is_ascii_alphanumeric()) {
        let meant = match byte.to_ascii_uppercase() {
            b'O' => b'0',
            b'I' | b'L' => b'1',
            b'U' => b'V',
            other => other,
        };
        symbols.extend(ALPHABET.iter().position(|&known| known == meant).map(|at| at as u8));
    }
    symbols
}

/// Whether each of the groups is there and passes its check.
fn soundness(symbols: &[u8]) -> impl Iterator<Item = bool> {
    let mut groups = symbols.chunks_exact(GROUP_SYMBOLS);
    (0..GROUPS).map(move |place| groups.next().is_some_and(|group| is_sound(place, group)))
}

fn is_sound(place: usize, group: &[u8]) -> bool {
    group[GROUP_SYMBOLS - 1] == check_symbol(place, group)
}

/// A CRC with the polynomial x^5 + x^2 + 1, stepped once for each symbol.
fn check_symbol(place: usize, group: &[u8]) -> u8 {
    let times_x = |value: u8| (value << 1) ^ ((value >> 4) * 0b10_0101);
    let data = &group[..GROUP_SYMBOLS - 1];
    data.iter().fold(times_x(place as u8 + 1), |sum, symbol| times_x(sum ^ symbol))
}

fn spell(symbols: &[u8]) -> Zeroizing<Vec<u8>> {
    let mut text = Zeroizing::new(Vec::with_capacity(SYMBOLS + GROUPS));
    for group in symbols.chunks(GROUP_SYMBOLS) {
        text.extend(group.iter().map(|&symbol| ALPHABET[usize::from(symbol)]));
        text.push(b'-');
    }
    text.pop();
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keys on paper must open for good, so this one stays as it is.
    const KEY: &str = "7K0MV-Q1VD9-93XAW-HT52Q-ZB8RN-4NWEE-G6PY8-JCFS4";

    #[test]
    fn case_spacing_and_lookalikes_are_forgiven() {
        let lookalikes = KEY.replace('0', "o").replace('1', "l").replace('V', "u");
        let spacings = ["", "  ", "\t", " \u{2013} "].map(|gap| KEY.replace('-', gap));
        for typed in [KEY.to_lowercase(), lookalikes].iter().chain(&spacings) {
            assert_eq!(*respell(typed.as_bytes()).unwrap(), KEY.as_bytes(), "{typed}");
            assert_eq!(typo(typed.as_bytes()), None);
        }
        let fresh = generate().unwrap();
        assert!(respell(&fresh).unwrap() == fresh && fresh != generate().unwrap());
    }

    #[test]
    fn every_slip_is_placed() {
        let key = KEY.replace('-', "").into_bytes();
        for at in 0..SYMBOLS {
            let with = |change: &dyn Fn(&mut Vec<u8>)| {
                let mut typed = key.clone();
                change(&mut typed);
                assert!(respell(&typed).is_none());
                typo(&typed).unwrap()
            };
            let place = format!("typo in group {}", at / GROUP_SYMBOLS + 1);
            for &wrong in ALPHABET.iter().filter(|&&symbol| symbol != key[at]) {
                assert!(with(&|typed| typed[at] = wrong).ends_with(&place));
            }
            if key.get(at + 1).is_some_and(|&next| next != key[at]) {
                assert!(with(&|typed| typed.swap(at, at + 1)).ends_with(&place));
            }
            assert!(with(&|typed| _ = typed.remove(at)).contains("has 39"));
            assert!(with(&|typed| typed.insert(at, b'7')).contains("has 41"));
        }
        assert_eq!(typo(b"a passphrase of just about the same length as a key"), None);
    }
}
