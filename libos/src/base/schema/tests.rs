//! Holds every type in a snapshot to the layout that its state version promises.
//!
//! The encoding names no field, so any change makes older files unreadable. A deserializer that
//! makes values up notes each type that it is asked for, and takes the variants of enums in turn.

use alloc::collections::{BTreeMap, BTreeSet};

use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use crate::base::prelude::*;
use crate::base::schema;

type Names = &'static [&'static str];
type Made<T> = core::result::Result<T, Error>;

#[derive(Default)]
struct Tracer {
    /// One for each struct and each variant.
    lines: BTreeSet<String>,
    /// How often each enum has been made, by its variants.
    turns: BTreeMap<Names, usize>,
    /// The shape of the value that was made last.
    shape: String,
    /// Numbers rise, since ranges must not be empty.
    count: u64,
}

impl Tracer {
    /// Goes on until every variant of every enum in `T` has been met.
    fn trace<T: DeserializeOwned>(&mut self, place: &str) {
        for _ in 0..500 {
            T::deserialize(&mut *self).expect("any value will do");
        }
        assert!(self.turns.iter().all(|(variants, &turns)| turns >= variants.len()));
        self.lines.insert(format!("{place} is {}", self.shape));
    }

    /// Makes a value of `len` parts, and gives their shapes with it.
    fn parts<T>(
        &mut self,
        (len, names): (usize, Names),
        make: impl FnOnce(&mut Parts<'_>) -> Made<T>,
    ) -> Made<(T, String)> {
        let mut parts = Parts { tracer: self, len, shapes: Vec::new() };
        let value = make(&mut parts)?;
        for (shape, name) in parts.shapes.iter_mut().zip(names) {
            *shape = format!("{name}: {shape}");
        }
        Ok((value, parts.shapes.join(", ")))
    }

    fn shaped<T>(&mut self, [open, close]: [&str; 2], made: Made<(T, String)>) -> Made<T> {
        let (value, inside) = made?;
        self.shape = format!("{open}{inside}{close}");
        Ok(value)
    }

    fn named<T>(&mut self, name: &str, variant: &str, made: Made<(T, String)>) -> Made<T> {
        let (value, inside) = made?;
        self.lines.insert(format!("{name}{variant}({inside})"));
        self.shape = name.into();
        Ok(value)
    }
}

struct Parts<'a> {
    tracer: &'a mut Tracer,
    len: usize,
    shapes: Vec<String>,
}

impl Parts<'_> {
    fn one<T>(&mut self, make: impl FnOnce(&mut Tracer) -> Made<T>) -> Made<T> {
        make(self.tracer).inspect(|_| self.shapes.push(self.tracer.shape.clone()))
    }
}

impl<'de> de::SeqAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Made<Option<S::Value>> {
        (self.shapes.len() < self.len).then(|| self.one(|it| seed.deserialize(it))).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Made<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Made<S::Value> {
        self.one(|it| seed.deserialize(it))
    }
}

struct Variant<'a> {
    tracer: &'a mut Tracer,
    name: &'static str,
    index: usize,
    label: String,
}

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Made<(S::Value, Self)> {
        Ok((seed.deserialize((self.index as u32).into_deserializer())?, self))
    }
}

impl Variant<'_> {
    fn of<T>(self, size: (usize, Names), make: impl FnOnce(&mut Parts<'_>) -> Made<T>) -> Made<T> {
        let made = self.tracer.parts(size, make);
        self.tracer.named(self.name, &self.label, made)
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Made<()> {
        self.of((0, &[]), |_| Ok(()))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Made<S::Value> {
        self.of((1, &[]), |parts| parts.one(|it| seed.deserialize(it)))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Made<V::Value> {
        self.of((len, &[]), |parts| visitor.visit_seq(parts))
    }

    fn struct_variant<V: Visitor<'de>>(self, names: Names, visitor: V) -> Made<V::Value> {
        self.of((names.len(), names), |parts| visitor.visit_seq(parts))
    }
}

macro_rules! plain {
    ($($method:ident $visit:ident $shape:literal $value:expr;)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
            (self.shape, self.count) = ($shape.into(), self.count + 1);
            visitor.$visit($value(self.count))
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Tracer {
    type Error = Error;

    plain! {
        deserialize_bool visit_bool "bool" |_| false;
        deserialize_u8 visit_u8 "u8" |_| 1;
        deserialize_u16 visit_u16 "u16" |_| 1;
        deserialize_u32 visit_u32 "u32" |_| 1;
        deserialize_u64 visit_u64 "u64" |count| count;
        deserialize_i8 visit_i8 "i8" |_| -1;
        deserialize_i16 visit_i16 "i16" |_| -1;
        deserialize_i32 visit_i32 "i32" |_| -1;
        deserialize_i64 visit_i64 "i64" |_| -1;
        deserialize_string visit_str "text" |_| "";
    }

    serde::forward_to_deserialize_any! {
        i128 u128 f32 f64 char str bytes unit_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        Err(de::Error::invalid_type(de::Unexpected::Other("a kind that is not traced"), &visitor))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        self.shape = "()".into();
        visitor.visit_unit()
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        let made = self.parts((1, &[]), |parts| parts.one(|it| visitor.visit_some(it)));
        self.shaped(["", "?"], made)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        let made = self.parts((1, &[]), |parts| visitor.visit_seq(parts));
        self.shaped(["[", "]"], made)
    }

    /// Postcard stores bytes as it stores a list of them.
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        let made = self.parts((1, &[]), |parts| visitor.visit_map(parts));
        self.shaped(["{", "}"], made)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Made<V::Value> {
        let made = self.parts((len, &[]), |parts| visitor.visit_seq(parts));
        self.shaped(["(", ")"], made)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Made<V::Value> {
        let made = self.parts((1, &[]), |parts| parts.one(|it| visitor.visit_newtype_struct(it)));
        self.named(name, "", made)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        len: usize,
        visitor: V,
    ) -> Made<V::Value> {
        let made = self.parts((len, &[]), |parts| visitor.visit_seq(parts));
        self.named(name, "", made)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        names: Names,
        visitor: V,
    ) -> Made<V::Value> {
        let made = self.parts((names.len(), names), |parts| visitor.visit_seq(parts));
        self.named(name, "", made)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Made<V::Value> {
        let turns = self.turns.entry(variants).or_default();
        let index = core::mem::replace(turns, *turns + 1) % variants.len();
        let label = format!(".{index} {}", variants[index]);
        visitor.visit_enum(Variant { tracer: self, name, index, label })
    }
}

/// Compares what has been traced with the lines of a file.
fn assert_layout(traced: &BTreeSet<String>, file: &str, text: &str) {
    let promised: BTreeSet<_> = text.lines().map(String::from).collect();
    let list = |mark, from: &BTreeSet<String>, without| {
        from.difference(without).map(|line| format!("{mark}{line}\n")).collect::<String>()
    };
    assert!(
        *traced == promised,
        "this is not {file}; docs/snapshots.md says what a change needs\n{}{}",
        list('-', &promised, traced),
        list('+', traced, &promised),
    );
}

/// Starts with what is the same in every version.
fn tracer() -> Tracer {
    let mut tracer = Tracer::default();
    tracer.trace::<schema::IpcTableEntry>("an entry in the files msg and shm");
    tracer.trace::<schema::StoreHead>("the start of a file msg.ID or shm.ID");
    tracer.trace::<schema::IpcObject<schema::MessageQueue>>("the value in a file msg.ID");
    tracer.trace::<schema::IpcObject<schema::Segment>>("the value in a file shm.ID");
    tracer
}

#[test]
fn version_1_keeps_its_layout() {
    let mut tracer = tracer();
    tracer.trace::<schema::v1::Instance>("the state");
    tracer.trace::<schema::v1::process::Checkpoint>("a checkpoint");
    assert_layout(&tracer.lines, "layout-1.txt", include_str!("layout-1.txt"));
}

#[test]
fn the_current_version_keeps_its_layout() {
    assert_eq!(schema::STATE_VERSION, 2);
    let mut tracer = tracer();
    tracer.trace::<schema::Instance>("the state");
    tracer.trace::<schema::Process>("a checkpoint");
    tracer.trace::<schema::VirtualPath>("the kind `kernfs`");
    tracer.trace::<schema::TrustedFile>("the kind `trusted`");
    tracer.trace::<schema::PrivateEventFd>("the kind `private eventfd`");
    tracer.trace::<schema::SignalFd>("the kind `signalfd`");
    tracer.trace::<Vec<schema::EpollEntry>>("the host object `epoll instance`");
    tracer.trace::<schema::EventFd>("the host object `eventfd`");
    tracer.trace::<schema::PidFd>("the host object `pidfd`");
    tracer.trace::<schema::PipeEnd>("the host object `pipe`");
    tracer.trace::<schema::Socket>("the host object `socket`");
    tracer.trace::<schema::TimerFd>("the host object `timerfd`");
    tracer.trace::<Vec<schema::InotifyWatch>>("the host object `inotify instance`");
    tracer.trace::<schema::PtyEnd>("the host object `pseudo-terminal`");
    tracer.trace::<schema::OpenQueue>("the kind `message queue`");
    tracer.trace::<schema::QueueNames>("the value in the file mq");
    tracer.trace::<schema::PosixQueue>("the value in a file mq.ID");
    tracer.trace::<schema::IpcObject<schema::SemaphoreSet>>("the value in a file sem.ID");
    tracer.trace::<Vec<Option<schema::AioContext>>>("the subsystem `aio contexts`");
    tracer.trace::<Vec<schema::Watch>>("the subsystem `signalfd`");
    tracer.trace::<schema::Registrations>("the subsystem `epoll`");
    tracer.trace::<schema::Keys>("the subsystem `encrypted`");
    tracer.trace::<schema::KeyTable>("the value in the file keys");
    tracer.trace::<Vec<(i32, schema::Keyrings)>>("the subsystem `keyrings of threads`");
    assert_layout(&tracer.lines, "layout-2.txt", include_str!("layout-2.txt"));
}
