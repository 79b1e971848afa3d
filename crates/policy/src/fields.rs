//! Typed access to TOML, where every failure knows its line.

use std::ops::RangeInclusive;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Mistake;
use crate::text::line_at;

/// A table that holds only known keys.
pub(crate) struct Table<'a> {
    text: &'a str,
    entries: &'a DeTable<'a>,
    pub line: usize,
}

impl<'a> Table<'a> {
    /// `place` ends the sentence "unknown key `x` ...".
    pub fn new(
        text: &'a str,
        entries: &'a DeTable<'a>,
        line: usize,
        place: &str,
        known: &[&str],
    ) -> Result<Self, Mistake> {
        let unknown = entries.keys().filter(|key| !known.contains(&key.get_ref().as_ref()));
        if let Some(key) = unknown.min_by_key(|key| key.span().start) {
            let (name, known) = (key.get_ref(), known.join(", "));
            return Err(Mistake {
                line: line_at(text.as_bytes(), key.span().start),
                problem: format!("unknown key {name:?} {place}; choose from {known}"),
            });
        }
        Ok(Self { text, entries, line })
    }

    pub fn get(&self, key: &'static str) -> Option<Field<'a>> {
        self.entries.get(key).map(|value| Field { text: self.text, key, value })
    }

    pub fn require(&self, key: &'static str, example: &str) -> Result<Field<'a>, Mistake> {
        self.get(key).ok_or_else(|| Mistake {
            line: self.line,
            problem: format!("{key} is missing; add a line such as {key} = {example}"),
        })
    }

    pub fn flag(&self, key: &'static str) -> Result<Option<bool>, Mistake> {
        let read = |field: Field<'_>| {
            field.value.get_ref().as_bool().ok_or_else(|| field.expected("true or false"))
        };
        self.get(key).map(read).transpose()
    }

    pub fn number(
        &self,
        key: &'static str,
        range: RangeInclusive<f64>,
    ) -> Result<Option<f64>, Mistake> {
        self.get(key).map(|field| field.number(range)).transpose()
    }
}

/// The value of one key.
pub(crate) struct Field<'a> {
    text: &'a str,
    key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Field<'a> {
    pub fn line(&self) -> usize {
        line_at(self.text.as_bytes(), self.value.span().start)
    }

    pub fn mistake(&self, problem: String) -> Mistake {
        Mistake { line: self.line(), problem }
    }

    pub fn expected(&self, what: &str) -> Mistake {
        self.mistake(format!("{} must be {what}", self.key))
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn string(&self) -> Result<&'a str, Mistake> {
        self.value.get_ref().as_str().ok_or_else(|| self.expected("text in quotes"))
    }

    pub fn table(&self, place: &str, known: &[&str]) -> Result<Table<'a>, Mistake> {
        let entries = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        Table::new(self.text, entries, self.line(), place, known)
    }

    pub fn items(&self) -> Result<impl Iterator<Item = Self>, Mistake> {
        let list = self.value.get_ref().as_array();
        let list = list.ok_or_else(|| self.expected(&format!("written as [[{}]]", self.key)))?;
        Ok(list.iter().map(|value| Self { value, ..*self }))
    }

    fn number(&self, range: RangeInclusive<f64>) -> Result<f64, Mistake> {
        let number = match self.value.get_ref() {
            DeValue::Integer(whole) => {
                i32::from_str_radix(whole.as_str(), whole.radix()).ok().map(f64::from)
            }
            DeValue::Float(fraction) => fraction.as_str().parse().ok(),
            _ => None,
        };
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            let (least, most) = (range.start(), range.end());
            self.expected(&format!("a number from {least} to {most}, without quotes or a unit"))
        })
    }
}
