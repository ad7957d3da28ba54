//! JSON that can mean only one thing. A request is passed on byte for byte, so the provider must not be able to read
//! in it what the gateway did not.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Each value takes some 32 bytes of memory, however short its text.
const MAX_VALUES: usize = 1_000_000;

/// Refuses a key that an object has twice, and nesting deeper than 128.
pub(crate) fn parse_strictly(bytes: &[u8]) -> serde_json::Result<Value> {
    let parse = |bytes| {
        let mut reader = serde_json::Deserializer::from_slice(bytes);
        let value = Strict(&Cell::new(0)).deserialize(&mut reader)?;
        reader.end().map(|()| value)
    };
    let first = parse(bytes);
    if first.is_ok() {
        return first;
    }
    // JavaScript agents cut tool output in the middle of a surrogate pair, and some providers accept that.
    parse(&without_surrogates(bytes))
}

fn without_surrogates(bytes: &[u8]) -> Vec<u8> {
    let (mut bytes, mut at) = (bytes.to_vec(), 0);
    while let Some(rest) = bytes.get_mut(at..).filter(|rest| !rest.is_empty()) {
        if let [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a'..=b'f' | b'A'..=b'F', a, b, ..] = *rest
            && a.is_ascii_hexdigit()
            && b.is_ascii_hexdigit()
        {
            rest[2..6].copy_from_slice(b"fffd");
        }
        at += if rest[0] == b'\\' { 2 } else { 1 };
    }
    bytes
}

#[derive(Clone, Copy)]
struct Strict<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        if self.0.replace(self.0.get() + 1) >= MAX_VALUES {
            return Err(D::Error::custom("more than a million values"));
        }
        reader.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if object.contains_key(&key) {
                return Err(A::Error::custom(format!("the key {key:?} twice in one object")));
            }
            object.insert(key, entries.next_value_seed(self)?);
        }
        Ok(object.into())
    }
}

/// An array's items. Gemini takes a lone object for an array of one.
pub(crate) fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Object(_) => std::slice::from_ref(value),
        _ => &[],
    }
}

/// A string's text, and nothing for any other value.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A count, capped so that sums of counts cannot overflow.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub(crate) fn count(value: &Value) -> u64 {
    (value.as_f64().unwrap_or(0.0) as u64).min(1 << 40)
}

/// `object[key]` for writing. Unlike indexing, it cannot panic on what a server sent.
pub(crate) fn slot<'a>(object: &'a mut Value, key: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = Map::new().into();
    }
    &mut object[key]
}

/// `value` as an array for writing.
pub(crate) fn items(value: &mut Value) -> &mut Vec<Value> {
    if !value.is_array() {
        *value = Value::Array(Vec::new());
    }
    value.as_array_mut().expect("it is an array now")
}

/// `array[index]` for writing. An index past the end adds one item.
pub(crate) fn item<'a>(array: &'a mut Value, index: &Value) -> &'a mut Value {
    let items = items(array);
    let index = usize::try_from(count(index)).unwrap_or(usize::MAX).min(items.len());
    if index == items.len() {
        items.push(Value::Null);
    }
    &mut items[index]
}

/// Adds a piece of text from a stream to the string at `object[key]`.
pub(crate) fn append(object: &mut Value, key: &str, piece: &Value) {
    if let Some(piece) = piece.as_str() {
        match slot(object, key) {
            Value::String(text) => text.push_str(piece),
            other => *other = piece.into(),
        }
    }
}
