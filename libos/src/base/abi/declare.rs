//! Macros that declare the ABI's flag words, constants and structs, so that the trace knows them.

/// Makes a type that is [`super::Show`] an argument that is passed by value.
macro_rules! value_arg {
    ($type:ty, |$register:ident| $decode:expr) => {
        impl $crate::base::abi::Arg for $type {
            #[inline]
            fn from_register($register: u64) -> Self {
                $decode
            }

            fn show_in(
                self,
                _: &$crate::base::abi::Call<'_>,
                f: &mut core::fmt::Formatter<'_>,
            ) -> core::fmt::Result {
                $crate::base::abi::Show::show(&self, f)
            }
        }
    };
}

/// The value that was written out, or else the one that `libc` has under that name.
macro_rules! abi_value {
    ($integer:ty, $name:ident) => {
        libc::$name as $integer
    };
    ($integer:ty, $name:ident = $value:expr) => {
        $value
    };
}

macro_rules! abi_newtype {
    ($(#[$doc:meta])* $name:ident: $integer:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(transparent)]
        pub(crate) struct $name(pub $integer);

        value_arg!($name, |register| $name(register as $integer));

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                $crate::base::abi::Show::show(self, f)
            }
        }
    };
}

/// Declares a flag word. Unknown bits are kept, for the trace and for the handler to refuse.
///
/// A name without a value takes `libc`'s. List a flag of several bits before its parts. `zero`
/// names the empty word, and `with` a field of the word that holds one of some [`constants!`].
///
/// ```text
/// flags! { Protection: u32, zero = "PROT_NONE" { PROT_READ, PROT_SEM = 8 } }
/// flags! { OpenFlags: u32, with AccessMode = 3 { O_CREAT } }
/// ```
macro_rules! flags {
    ($(#[$doc:meta])* $name:ident: $integer:ty $(, zero = $zero:literal)?
        $(, with $field:ident = $mask:literal)? { $($flag:ident $(= $value:expr)?),* $(,)? }) => {
        abi_newtype!($(#[$doc])* $name: $integer);

        bitflags::bitflags! {
            impl $name: $integer {
                $(const $flag = abi_value!($integer, $flag $(= $value)?);)*
            }
        }

        impl $name {
            /// Refuses bits that have no name here, as most calls do.
            #[allow(dead_code, reason = "some calls ignore unknown bits")]
            #[inline]
            pub fn known(self) -> sedge_pal::Result<Self> {
                let known = Self::all().0 $(| $mask)?;
                if self.0 & !known == 0 { Ok(self) } else { Err(sedge_pal::errno::EINVAL) }
            }
        }

        impl $crate::base::abi::Show for $name {
            fn show(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                let rest = Self(self.0 $(& !$mask)?);
                let field: &[&dyn $crate::base::abi::Show] = &[$(&$field((self.0 & $mask) as _))?];
                let unknown = rest.iter_names().fold(rest.0, |left, (_, flag)| left & !flag.0);
                let names = &mut rest.iter_names().map(|(name, _)| name);
                $crate::base::abi::show_flags(f, field, names, unknown as u64, [$($zero,)? "0"][0])
            }
        }
    };
}

/// Declares a number with named values, which `match` can tell apart. Any other value is kept.
///
/// ```text
/// constants! { Whence: u32 { SEEK_SET, SEEK_CUR, SEEK_DATA = 3 } }
/// ```
macro_rules! constants {
    ($(#[$doc:meta])* $name:ident: $integer:ty { $($constant:ident $(= $value:expr)?),* $(,)? }) => {
        abi_newtype!($(#[$doc])* $name: $integer);

        impl $name {
            $(pub const $constant: Self = Self(abi_value!($integer, $constant $(= $value)?));)*

            pub fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$constant => Some(stringify!($constant)),)*
                    _ => None,
                }
            }
        }

        impl $crate::base::abi::Show for $name {
            fn show(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{}", self.0),
                }
            }
        }
    };
}

/// Declares a struct with the kernel's layout. Padding must be spelled out; a field whose name
/// begins with `_` is left out of the trace.
macro_rules! abi_struct {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        pub(crate) struct $name {
            $($(#[$field_doc])* pub $field: $type),*
        }

        show_fields!($name { $($field),* });
    };
}

/// Shows a struct as `{field=value, ...}`. A name after `as` replaces the field's own.
macro_rules! show_fields {
    ($name:ty { $($field:ident $(as $label:literal)?),* $(,)? }) => {
        impl $crate::base::abi::Show for $name {
            fn show(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                let fields: &[(&str, &dyn $crate::base::abi::Show)] =
                    &[$(([$($label,)? stringify!($field)][0], &self.$field)),*];
                $crate::base::abi::Show::show(fields, f)
            }
        }
    };
}
