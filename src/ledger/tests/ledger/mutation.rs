//! Changes an encoded message at random: a byte of it, or a field at any depth.
//!
//! Most changes to bytes no longer decode. Those to fields do, and so reach the code behind the
//! decoder. Fields are found from the wire format alone, so a new one is covered with no edit here.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use prost::encoding::{decode_varint, encode_varint};

/// No message of the ledger has a field with a higher number.
const LAST_TAG: u64 = 40;

#[derive(Clone, Debug)]
pub enum Mutation {
    SetByte(Index, u8),
    DropByte(Index),
    Field(Index, Edit),
}

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Remove,
    Repeat,
    SwapWithFirst,
    /// Sets a number, or the last byte of a text or of a packed list.
    Set(u64),
    Add(i64),
    /// Puts a number beside it. A field that is 0 is not encoded, so only this can change one.
    Insert {
        tag: u64,
        value: u64,
    },
}

pub fn mutation() -> impl Strategy<Value = Mutation> {
    const EDGES: &[u64] =
        &[1000, 1 << 20, u32::MAX as u64, 1 << 40, 1 << 60, u64::MAX - 1, u64::MAX];
    let value = || prop_oneof![2 => 0..7u64, 1 => select(EDGES)];
    let edit = prop_oneof![
        3 => Just(Edit::Remove),
        2 => Just(Edit::Repeat),
        1 => Just(Edit::SwapWithFirst),
        4 => value().prop_map(Edit::Set),
        2 => select(&[-1, 1][..]).prop_map(Edit::Add),
        4 => (prop_oneof![3 => 1..10u64, 1 => 1..LAST_TAG], value()).prop_map(|(tag, value)| Edit::Insert { tag, value }),
    ];
    prop_oneof![
        2 => any::<(Index, u8)>().prop_map(|(at, byte)| Mutation::SetByte(at, byte)),
        1 => any::<Index>().prop_map(Mutation::DropByte),
        12 => (any::<Index>(), edit).prop_map(|(at, edit)| Mutation::Field(at, edit)),
    ]
}

impl Mutation {
    pub fn apply(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        match self {
            _ if bytes.is_empty() => {}
            Self::SetByte(at, byte) => *at.get_mut(&mut bytes) = *byte,
            Self::DropByte(at) => _ = bytes.remove(at.index(bytes.len())),
            Self::Field(at, edit) => {
                if let Some(mut fields) = parse(&bytes) {
                    let nth = at.index(count(&fields));
                    edit_nth(&mut fields, nth, *edit);
                    return encode(&fields);
                }
            }
        }
        bytes
    }
}

#[derive(Clone)]
enum Value {
    Number(u64),
    Bytes(Vec<u8>),
    /// Whatever parses as one.
    Message(Vec<Field>),
}

/// With its tag.
type Field = (u64, Value);

fn parse(mut bytes: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (key, number) = (decode_varint(&mut bytes).ok()?, decode_varint(&mut bytes).ok()?);
        let value = match (key >> 3, key & 7) {
            (1..=LAST_TAG, 0) => Value::Number(number),
            (1..=LAST_TAG, 2) => {
                let body = bytes.split_off(..number as usize)?;
                parse(body).map_or_else(|| Value::Bytes(body.into()), Value::Message)
            }
            _ => return None,
        };
        fields.push((key >> 3, value));
    }
    Some(fields)
}

fn encode(fields: &[Field]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (tag, value) in fields {
        let body = match value {
            Value::Number(number) => {
                encode_varint(tag << 3, &mut bytes);
                encode_varint(*number, &mut bytes);
                continue;
            }
            Value::Bytes(body) => body.clone(),
            Value::Message(inner) => encode(inner),
        };
        encode_varint(tag << 3 | 2, &mut bytes);
        encode_varint(body.len() as u64, &mut bytes);
        bytes.extend(body);
    }
    bytes
}

/// At all depths.
fn count(fields: &[Field]) -> usize {
    let inner =
        |(_, value): &Field| if let Value::Message(inner) = value { count(inner) } else { 0 };
    fields.len() + fields.iter().map(inner).sum::<usize>()
}

fn edit_nth(fields: &mut Vec<Field>, mut nth: usize, edit: Edit) {
    for index in 0..fields.len() {
        let size = count(&fields[index..=index]);
        match (&mut fields[index].1, edit) {
            _ if nth >= size => {
                nth -= size;
                continue;
            }
            (Value::Message(inner), _) if nth > 0 => edit_nth(inner, nth - 1, edit),
            (_, Edit::Remove) => _ = fields.remove(index),
            (_, Edit::Repeat) => fields.push(fields[index].clone()),
            (_, Edit::SwapWithFirst) => fields.swap(0, index),
            (_, Edit::Insert { tag, value }) => fields.push((tag, Value::Number(value))),
            (Value::Number(number), Edit::Set(value)) => *number = value,
            (Value::Number(number), Edit::Add(step)) => *number = number.wrapping_add_signed(step),
            (Value::Bytes(body), Edit::Set(value)) => *body.last_mut().unwrap() = value as u8,
            (Value::Bytes(body), Edit::Add(-1)) => _ = body.pop(),
            (Value::Bytes(body), Edit::Add(_)) => body.push(1),
            (Value::Message(inner), Edit::Set(_) | Edit::Add(_)) => inner.clear(),
        }
        return;
    }
}
