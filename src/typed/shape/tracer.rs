//! A deserializer that makes up one value, and notes what it is asked for.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::SeqDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, IntoDeserializer, MapAccess,
    SeqAccess, VariantAccess, Visitor,
};

use super::graph::{Graph, Identity, Labels, Outline, Position, ROOT};
use crate::tuning::MAX_SHAPE_DEPTH;
use crate::typed::attachments;
use crate::wire::shape::Kind;

pub(super) fn deserialize<T: DeserializeOwned>(graph: &mut Graph, route: &[usize]) {
    // What was seen before a failure still counts.
    let _ = Tracer { graph, position: ROOT, route, depth: 0 }.value(PhantomData::<T>);
}

/// The value could not be finished. Why does not matter.
#[derive(Debug)]
struct Unfinished;

type Result<T> = std::result::Result<T, Unfinished>;

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the value could not be made up")
    }
}

impl std::error::Error for Unfinished {}

impl de::Error for Unfinished {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

/// Makes the value at one position.
struct Tracer<'a> {
    graph: &'a mut Graph,
    position: Position,
    /// The parts to take from here. Where it is empty, the smallest value will do.
    route: &'a [usize],
    depth: usize,
}

/// Makes the parts of one node.
struct NodeTracer<'a> {
    graph: &'a mut Graph,
    node: usize,
    route: &'a [usize],
    depth: usize,
    /// The parts that have not been asked for yet.
    left: std::ops::Range<usize>,
}

fn outline<'de, V: Visitor<'de>>(kind: Kind, labels: Labels, len: usize) -> Outline {
    let identity = Identity::Visitor(type_name::<V>(), labels.first().copied(), len);
    Outline { identity, kind, name: type_name::<V::Value>(), labels, len }
}

/// The outline of fields that have no type of their own.
fn fields_within(position: Position, labels: Labels, len: usize) -> Outline {
    Outline { identity: Identity::Within(position), kind: Kind::Product, name: "", labels, len }
}

impl<'a> Tracer<'a> {
    fn value<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        let value = seed.deserialize(Tracer { graph: &mut *self.graph, ..self })?;
        // A value that was made without a call takes no bytes.
        if self.graph.is_unseen(self.position) {
            self.enter(Outline::UNIT)?;
        }
        Ok(value)
    }

    fn enter(self, outline: Outline) -> Result<NodeTracer<'a>> {
        let Self { graph, position, route, depth } = self;
        let node = (depth < MAX_SHAPE_DEPTH).then(|| graph.record(position, outline)).flatten();
        Ok(NodeTracer { graph, node: node.ok_or(Unfinished)?, route, depth, left: 0..outline.len })
    }

    fn scalar(self, name: &'static str) -> Result<()> {
        self.enter(Outline::leaf(Kind::Scalar, name)).map(drop)
    }

    fn product<'de, V: Visitor<'de>>(self, outline: Outline, visitor: V) -> Result<V::Value> {
        let mut parts = self.enter(outline)?;
        if let Some(&index) = parts.route.first()
            && !outline.labels.is_empty()
            && parts.graph.is_behind_refusal(parts.position(index))
        {
            // A struct can also be read as a map, which may begin with any field.
            parts.left = index..index + 1;
            return visitor.visit_map(OneField(parts));
        }
        let value = visitor.visit_seq(&mut parts)?;
        parts.graph.handle_whole_product(parts.node, parts.left.start);
        Ok(value)
    }
}

impl NodeTracer<'_> {
    fn position(&self, index: usize) -> Position {
        Position { node: self.node, index }
    }

    fn tracer(&mut self, index: usize) -> Tracer<'_> {
        let route = self.route.strip_prefix(&[index]).unwrap_or(&[]);
        Tracer { position: self.position(index), graph: self.graph, route, depth: self.depth + 1 }
    }
}

macro_rules! scalars {
    ($($method:ident: $name:literal, $visit:ident($sample:expr);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.scalar($name)?;
            visitor.$visit($sample)
        }
    )*};
}

impl<'de> Deserializer<'de> for Tracer<'_> {
    type Error = Unfinished;

    // More types accept one than zero, such as `NonZeroU32` or a day of the month.
    scalars! {
        deserialize_bool: "bool", visit_bool(false);
        deserialize_i8: "i8", visit_i8(1);
        deserialize_i16: "i16", visit_i16(1);
        deserialize_i32: "i32", visit_i32(1);
        deserialize_i64: "i64", visit_i64(1);
        deserialize_i128: "i128", visit_i128(1);
        deserialize_u8: "u8", visit_u8(1);
        deserialize_u16: "u16", visit_u16(1);
        deserialize_u32: "u32", visit_u32(1);
        deserialize_u64: "u64", visit_u64(1);
        deserialize_u128: "u128", visit_u128(1);
        deserialize_f32: "f32", visit_f32(1.0);
        deserialize_f64: "f64", visit_f64(1.0);
        deserialize_char: "char", visit_char('1');
        deserialize_str: "String", visit_borrowed_str("1");
        deserialize_string: "String", visit_borrowed_str("1");
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        self.enter(Outline::UNKNOWN).and(Err(Unfinished))
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.enter(outline::<V>(Kind::Sequence, &[], 1))?.tracer(0).scalar("u8")?;
        // A UUID takes only this length.
        visitor.visit_borrowed_bytes(&[1; 16])
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut parts = self.enter(outline::<V>(Kind::Choice, &["None", "Some"], 2))?;
        parts.tracer(0).enter(Outline::UNIT)?;
        if parts.route.is_empty() {
            visitor.visit_none()
        } else {
            visitor.visit_some(parts.tracer(1))
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.enter(Outline::UNIT)?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        if let Some(attachment) = name.strip_prefix(attachments::PREFIX) {
            self.scalar(attachment)?;
            return visitor.visit_newtype_struct(SeqDeserializer::new([0_u32; 2].into_iter()));
        }
        visitor.visit_newtype_struct(self.enter(outline::<V>(Kind::Product, &[], 1))?.tracer(0))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut parts = self.enter(outline::<V>(Kind::Sequence, &[], 1))?;
        parts.left.end = parts.route.len().min(1);
        visitor.visit_seq(&mut parts)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut parts = self.enter(outline::<V>(Kind::Sequence, &[], 1))?;
        let (entries, position) = (parts.route.len().min(1), parts.position(0));
        let mut entry = parts.tracer(0).enter(fields_within(position, &["key", "value"], 2))?;
        entry.left.end = entries;
        visitor.visit_map(entry)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.product(outline::<V>(Kind::Product, &[], len), visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: Labels,
        visitor: V,
    ) -> Result<V::Value> {
        self.product(outline::<V>(Kind::Product, fields, fields.len()), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: Labels,
        visitor: V,
    ) -> Result<V::Value> {
        let mut parts = self.enter(outline::<V>(Kind::Choice, variants, variants.len()))?;
        let index = parts.route.first().copied().or_else(|| parts.graph.any_variant(parts.node));
        let position = parts.position(index.ok_or(Unfinished)?);
        let value = visitor.visit_enum(parts.tracer(position.index))?;
        parts.graph.handle_whole_variant(position);
        Ok(value)
    }
}

impl<'de> SeqAccess<'de> for NodeTracer<'_> {
    type Error = Unfinished;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(index) = self.left.next() else { return Ok(None) };
        let value = self.tracer(index).value(seed);
        if value.is_err() && self.route.first() != Some(&index) {
            self.graph.handle_refusal(self.position(index));
        }
        value.map(Some)
    }
}

/// The entry of a map, if it has one.
impl<'de> MapAccess<'de> for NodeTracer<'_> {
    type Error = Unfinished;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.tracer(1).value(seed)
    }

    /// The value comes first, so that it is seen even if the key refuses what is made up for it.
    fn next_entry_seed<K: DeserializeSeed<'de>, V: DeserializeSeed<'de>>(
        &mut self,
        key: K,
        value: V,
    ) -> Result<Option<(K::Value, V::Value)>> {
        if self.left.next().is_none() {
            return Ok(None);
        }
        let value = self.next_value_seed(value);
        Ok(Some((self.tracer(0).value(key)?, value?)))
    }
}

/// A struct as a map that has only one of its fields.
struct OneField<'a>(NodeTracer<'a>);

impl<'de> MapAccess<'de> for OneField<'_> {
    type Error = Unfinished;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let index = self.0.left.next().ok_or(Unfinished)?;
        seed.deserialize((index as u64).into_deserializer()).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.0.tracer(self.0.left.end - 1).value(seed)
    }
}

impl<'de> EnumAccess<'de> for Tracer<'_> {
    type Error = Unfinished;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        let variant = seed.deserialize((self.position.index as u32).into_deserializer());
        Ok((variant.inspect_err(|_| self.graph.handle_missing_variant(self.position))?, self))
    }
}

impl<'de> VariantAccess<'de> for Tracer<'_> {
    type Error = Unfinished;

    fn unit_variant(self) -> Result<()> {
        self.enter(Outline::UNIT).map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        self.value(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        let outline = fields_within(self.position, &[], len);
        self.product(outline, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Labels, visitor: V) -> Result<V::Value> {
        let outline = fields_within(self.position, fields, fields.len());
        self.product(outline, visitor)
    }
}
