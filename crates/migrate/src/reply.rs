//! Takes replies apart. `None` means that one has another shape.

use belfry_resp::{Value, parse_integer};

pub(crate) trait Reply: Sized {
    fn bytes(self) -> Option<Vec<u8>>;
    fn integer(self) -> Option<i64>;
    /// The elements of an array, or a map's keys and values in turn.
    fn items(self) -> Option<Vec<Value>>;

    fn text(self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    fn each<T>(self, parse: impl FnMut(Value) -> Option<T>) -> Option<Vec<T>> {
        self.items()?.into_iter().map(parse).collect()
    }

    fn each_pair<T>(self, mut parse: impl FnMut(Vec<u8>, Value) -> Option<T>) -> Option<Vec<T>> {
        let mut items = self.items()?.into_iter();
        let mut parsed = Vec::with_capacity(items.len() / 2);
        while let Some(name) = items.next() {
            parsed.push(parse(name.bytes()?, items.next()?)?);
        }
        Some(parsed)
    }

    /// The first elements of an array, to which a later version may add.
    fn tuple<const N: usize>(self) -> Option<[Value; N]> {
        let mut items = self.items()?;
        items.truncate(N);
        items.try_into().ok()
    }

    /// The values of a map under these names, with null for those that it lacks.
    fn named<const N: usize>(self, names: [&str; N]) -> Option<[Value; N]> {
        let mut values = [const { Value::Null }; N];
        self.each_pair(|name, value| {
            if let Some(at) = names.iter().position(|wanted| wanted.as_bytes() == name) {
                values[at] = value;
            }
            Some(())
        })?;
        Some(values)
    }
}

impl Reply for Value {
    fn bytes(self) -> Option<Vec<u8>> {
        match self {
            Self::Bulk(bytes) => Some(bytes),
            Self::Simple(text) => Some(text.into_bytes()),
            _ => None,
        }
    }

    fn integer(self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(number),
            Self::Bulk(text) => parse_integer(&text),
            _ => None,
        }
    }

    fn items(self) -> Option<Vec<Value>> {
        match self {
            Self::Array(items) | Self::Map(items) => Some(items),
            _ => None,
        }
    }
}
