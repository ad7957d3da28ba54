//! Values as bytes. Both ends come from one source, so there are no field names.
//!
//! Decoding reserves no memory for a length that it has only been told.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(from: &mut &[u8]) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        Self::take(&mut bytes).filter(|_| bytes.is_empty())
    }
}

/// Bytes that are copied in one go.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }

            fn take(from: &mut &[u8]) -> Option<Self> {
                Some(Self::from_le_bytes(from.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}
numbers!(u8, u16, u32, u64, u128, i32, i64);

/// Implements [`Wire`] for a struct or an enum, given its fields' names.
macro_rules! wire {
    (struct $name:ident { $($field:tt),* }) => {
        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::wire::Wire::put(&self.$field, out);)*
            }

            fn take(from: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::wire::Wire::take(from)?),* })
            }
        }
    };
    (enum $name:ident { $($case:ident $({ $($field:ident),* })?),* $(,)? }) => {
        const _: () = {
            enum Tag { $($case),* }
            impl $crate::wire::Wire for $name {
                fn put(&self, out: &mut Vec<u8>) {
                    match self {$(
                        Self::$case $({ $($field),* })? => {
                            out.push(Tag::$case as u8);
                            $($($crate::wire::Wire::put($field, out);)*)?
                        }
                    )*}
                }

                fn take(from: &mut &[u8]) -> Option<Self> {
                    let tag = <u8 as $crate::wire::Wire>::take(from)?;
                    $(if tag == Tag::$case as u8 {
                        return Some(Self::$case $({ $($field: $crate::wire::Wire::take(from)?),* })?);
                    })*
                    None
                }
            }
        };
    };
}
pub(crate) use wire;

/// Declares public structs and enums that implement [`Wire`].
macro_rules! messages {
    () => {};
    ($(#[$note:meta])* struct $name:ident { $($(#[$about:meta])* $field:ident: $kind:ty),* $(,)? } $($rest:tt)*) => {
        $(#[$note])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub struct $name { $($(#[$about])* pub $field: $kind),* }
        $crate::wire::wire!(struct $name { $($field),* });
        $crate::wire::messages!($($rest)*);
    };
    (
        $(#[$note:meta])*
        enum $name:ident { $($(#[$about:meta])* $case:ident $({ $($field:ident: $kind:ty),* })?),* $(,)? }
        $($rest:tt)*
    ) => {
        $(#[$note])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum $name { $($(#[$about])* $case $({ $($field: $kind),* })?),* }
        $crate::wire::wire!(enum $name { $($case $({ $($field),* })?),* });
        $crate::wire::messages!($($rest)*);
    };
}
pub(crate) use messages;

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    bytes.len().put(out);
    out.extend_from_slice(bytes);
}

impl Wire for () {
    fn put(&self, _: &mut Vec<u8>) {}

    fn take(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
}

impl Wire for usize {
    fn put(&self, out: &mut Vec<u8>) {
        (*self as u64).put(out);
    }

    fn take(from: &mut &[u8]) -> Option<Self> {
        u64::take(from)?.try_into().ok()
    }
}

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn take(from: &mut &[u8]) -> Option<Self> {
        Some(u8::take(from)? != 0)
    }
}

impl Wire for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(&self.0, out);
    }

    fn take(from: &mut &[u8]) -> Option<Self> {
        let length = usize::take(from)?;
        Some(Self(from.split_off(..length)?.to_vec()))
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_bytes(), out);
    }

    fn take(from: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Bytes::take(from)?.0).ok()
    }
}

impl Wire for PathBuf {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_os_str().as_bytes(), out);
    }

    fn take(from: &mut &[u8]) -> Option<Self> {
        Some(OsString::from_vec(Bytes::take(from)?.0).into())
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn take(from: &mut &[u8]) -> Option<Self> {
        if bool::take(from)? { T::take(from).map(Some) } else { Some(None) }
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(from: &mut &[u8]) -> Option<Self> {
        Some((A::take(from)?, B::take(from)?))
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        for item in self {
            item.put(out);
        }
    }

    fn take(from: &mut &[u8]) -> Option<Self> {
        let count = usize::take(from).filter(|count| *count <= from.len())?;
        (0..count).map(|_| T::take(from)).collect()
    }
}

impl Wire for BTreeMap<String, Vec<u8>> {
    fn put(&self, out: &mut Vec<u8>) {
        Vec::from_iter(self.clone()).put(out);
    }

    fn take(from: &mut &[u8]) -> Option<Self> {
        Vec::<(String, Vec<u8>)>::take(from).map(Self::from_iter)
    }
}
