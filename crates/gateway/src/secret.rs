//! Keeping keys out of whatever leaves the gateway.

use std::borrow::Cow;

use memchr::memmem;

const MASK: &[u8] = b"[key]";
/// Shorter keys, such as a local server's `EMPTY`, are words that a model may well use.
const SHORTEST_IN_ANSWERS: usize = 12;
const SHORTEST_IN_ERRORS: usize = 4;

/// Has no `Debug`, on purpose.
#[derive(Default)]
pub(crate) struct Secrets(Vec<Vec<u8>>);

impl Secrets {
    pub(crate) fn add(&mut self, key: &str) {
        let quoted = serde_json::Value::from(key).to_string();
        let in_json = &quoted[1..quoted.len() - 1];
        let in_url = key.replace('/', "%2F").replace('+', "%2B").replace('=', "%3D");
        for form in [key, in_json, &in_json.replace('/', "\\/"), &in_url] {
            if !self.0.iter().any(|known| known == form.as_bytes()) {
                self.0.push(form.into());
            }
        }
    }

    pub(crate) fn mask<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.mask_from(SHORTEST_IN_ANSWERS, bytes)
    }

    pub(crate) fn mask_error(&self, bytes: &[u8]) -> String {
        String::from_utf8_lossy(&self.mask_from(SHORTEST_IN_ERRORS, bytes)).into_owned()
    }

    fn mask_from<'a>(&self, shortest: usize, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut bytes = Cow::Borrowed(bytes);
        for key in self.0.iter().filter(|key| key.len() >= shortest) {
            let (mut masked, mut done) = (Vec::new(), 0);
            for start in memmem::find_iter(&bytes, key) {
                masked.extend_from_slice(&bytes[done..start]);
                masked.extend_from_slice(MASK);
                done = start + key.len();
            }
            if done > 0 {
                masked.extend_from_slice(&bytes[done..]);
                bytes = Cow::Owned(masked);
            }
        }
        bytes
    }

    /// Masks the next piece of a stream. An end that could start a key stays in `held` until the piece after it; the
    /// blank line that ends an event never could.
    pub(crate) fn mask_piece(&self, held: &mut Vec<u8>, piece: &[u8]) -> Vec<u8> {
        held.extend_from_slice(piece);
        let mut ready = self.mask(held).into_owned();
        let keys = self.0.iter().filter(|key| key.len() >= SHORTEST_IN_ANSWERS);
        let kept = keys.filter_map(|key| (1..key.len()).rev().find(|&length| ready.ends_with(&key[..length]))).max();
        *held = ready.split_off(ready.len() - kept.unwrap_or(0));
        ready
    }
}

/// Compares in a time that does not depend on where the two differ.
pub(crate) fn is_same(a: &str, b: &str) -> bool {
    a.len() == b.len() && a.bytes().zip(b.bytes()).fold(0, |sum, (a, b)| sum | (a ^ b)) == 0
}
