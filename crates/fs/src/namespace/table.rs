//! The namespace as one sorted table: redb, under the changes since its last commit.
//!
//! Holding changes back lets a failed operation be undone, spares redb the many rewrites of a busy
//! inode, and keeps them all if redb has to be opened again.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use flexcrypt::{Error, ErrorKind};
use redb::{
    CompactionMode, Database, ReadOnlyTable, ReadableDatabase, ReadableTable,
    ReadableTableMetadata, TableDefinition, TableError,
};

use crate::format::RecordKey;
use crate::pages::RedbBackend;
use crate::{FsError, Result};

type RawBytes = &'static [u8];
const RECORDS: TableDefinition<RawBytes, RawBytes> = TableDefinition::new("records");
const CACHE_BYTES: usize = 24 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScanOrder {
    Rising,
    Falling,
}

pub struct RecordTable {
    /// Absent before the first commit, and while `broken`.
    committed: Option<ReadOnlyTable<RawBytes, RawBytes>>,
    database: Option<Database>,
    backend: RedbBackend,
    /// After one failed read, redb refuses everything.
    broken: Cell<bool>,
    /// `None` hides a committed record.
    changes: BTreeMap<RecordKey, Option<Vec<u8>>>,
    changed_bytes: usize,
    undo: Vec<(RecordKey, Option<Option<Vec<u8>>>)>,
}

fn failure(error: impl Into<redb::Error>) -> FsError {
    let error = error.into();
    let kind = match &error {
        redb::Error::Io(cause) => {
            cause.get_ref().and_then(|it| it.downcast_ref()).map_or(ErrorKind::Io, Error::kind)
        }
        redb::Error::Corrupted(_) => ErrorKind::Damaged,
        _ => ErrorKind::Io,
    };
    Error::new(kind, format!("cannot use the folder's metadata: {error}")).into()
}

impl RecordTable {
    pub fn open(backend: RedbBackend) -> Result<Self> {
        let mut table = Self {
            committed: None,
            database: None,
            backend,
            broken: Cell::new(true),
            changes: BTreeMap::new(),
            changed_bytes: 0,
            undo: Vec::new(),
        };
        table.reopen().map(|()| table)
    }

    /// Opens redb, unless it is working. Call this before each operation.
    pub fn reopen(&mut self) -> Result<()> {
        if self.broken.get() {
            (self.committed, self.database) = (None, None);
            let opened = Database::builder()
                .set_cache_size(CACHE_BYTES)
                .create_with_backend(self.backend.clone());
            self.database = Some(opened.map_err(failure)?);
            self.with_database(|_| Ok(()))?;
        }
        Ok(())
    }

    /// Lets `work` write, and then reads from what it leaves.
    fn with_database(&mut self, work: impl FnOnce(&mut Database) -> Result<()>) -> Result<()> {
        // A reader would keep redb from reusing pages.
        self.committed = None;
        self.broken.set(true);
        let database = self.database.as_mut().ok_or_else(|| failure(redb::Error::PreviousIo))?;
        work(database)?;
        self.committed = match database.begin_read().map_err(failure)?.open_table(RECORDS) {
            Err(TableError::TableDoesNotExist(_)) => None,
            table => Some(table.map_err(failure)?),
        };
        self.broken.set(false);
        Ok(())
    }

    fn committed(&self) -> Result<Option<&ReadOnlyTable<RawBytes, RawBytes>>> {
        match self.broken.get() {
            true => Err(failure(redb::Error::PreviousIo)),
            false => Ok(self.committed.as_ref()),
        }
    }

    fn checked<T>(&self, outcome: redb::Result<T>) -> Result<T> {
        outcome.inspect_err(|_| self.broken.set(true)).map_err(failure)
    }

    fn get_committed(&self, key: &RecordKey) -> Result<Option<Vec<u8>>> {
        let Some(table) = self.committed()? else { return Ok(None) };
        Ok(self.checked(table.get(&key.0[..]))?.map(|value| value.value().to_vec()))
    }

    pub fn get(&self, key: &RecordKey) -> Result<Option<Vec<u8>>> {
        self.changes.get(key).map_or_else(|| self.get_committed(key), |value| Ok(value.clone()))
    }

    pub fn put(&mut self, key: RecordKey, value: Vec<u8>) {
        let old = self.set(&key, Some(Some(value)));
        self.undo.push((key, old));
    }

    pub fn remove(&mut self, key: RecordKey) -> Result<()> {
        let old = self.set(&key, self.get_committed(&key)?.map(|_| None));
        self.undo.push((key, old));
        Ok(())
    }

    fn set(&mut self, key: &RecordKey, change: Option<Option<Vec<u8>>>) -> Option<Option<Vec<u8>>> {
        let weight = |value: &Option<Vec<u8>>| key.0.len() + value.as_ref().map_or(0, Vec::len);
        self.changed_bytes += change.as_ref().map_or(0, weight);
        let old = match change {
            Some(value) => self.changes.insert(key.clone(), value),
            None => self.changes.remove(key),
        };
        self.changed_bytes -= old.as_ref().map_or(0, weight);
        old
    }

    /// Keeps or undoes the changes since the last call.
    pub fn settle(&mut self, keep: bool) {
        while let Some((key, old)) = self.undo.pop() {
            if !keep {
                self.set(&key, old);
            }
        }
    }

    /// Shows `visit` each key and value, for as long as it says `true`.
    pub fn scan(
        &self,
        keys: Range<RecordKey>,
        order: ScanOrder,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        fn step<I: DoubleEndedIterator>(items: &mut I, order: ScanOrder) -> Option<I::Item> {
            if order == ScanOrder::Rising { items.next() } else { items.next_back() }
        }
        if keys.is_empty() {
            return Ok(());
        }
        let range = self.committed()?.map(|table| table.range(&keys.start.0[..]..&keys.end.0[..]));
        let mut olds = self.checked(range.transpose())?.into_iter().flatten();
        let mut news = self.changes.range(keys.clone());
        let mut old = self.checked(step(&mut olds, order).transpose())?;
        let mut new = step(&mut news, order);
        loop {
            // `Less` if the committed record comes first.
            let first = match (&old, new) {
                (None, None) => return Ok(()),
                (Some((old, _)), Some((new, _))) if order == ScanOrder::Rising => {
                    old.value().cmp(&new.0)
                }
                (Some((old, _)), Some((new, _))) => new.0[..].cmp(old.value()),
                (old, _) => old.is_none().cmp(&old.is_some()),
            };
            let goes_on = match (&old, new) {
                (Some((key, value)), _) if first.is_lt() => visit(key.value(), value.value())?,
                (_, Some((key, Some(value)))) => visit(&key.0, value)?,
                _ => true,
            };
            if !goes_on {
                return Ok(());
            }
            if first.is_le() {
                old = self.checked(step(&mut olds, order).transpose())?;
            }
            if first.is_ge() {
                new = step(&mut news, order);
            }
        }
    }

    /// Decodes the first `limit` records, which must be at least one.
    pub fn list<T>(
        &self,
        keys: Range<RecordKey>,
        order: ScanOrder,
        limit: usize,
        decode: impl Fn(&[u8], &[u8]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.scan(keys, order, |key, value| {
            found.push(decode(key, value)?);
            Ok(found.len() < limit)
        })?;
        Ok(found)
    }

    /// How many records, and how many bytes, the next commit would change.
    pub fn backlog(&self) -> (u64, u64) {
        (self.changes.len() as u64, self.changed_bytes as u64)
    }

    pub fn committed_records(&self) -> Result<u64> {
        self.committed()?.map_or(Ok(0), |table| self.checked(table.len()))
    }

    /// This reads the whole table.
    pub fn committed_bytes(&self) -> Result<u64> {
        let stats = self.checked(self.committed()?.map(|table| table.stats()).transpose())?;
        Ok(stats.map_or(0, |stats| stats.stored_bytes() + stats.metadata_bytes()))
    }

    /// Moves the changes into redb, whose pages then wait in the back end.
    pub fn commit(&mut self) -> Result<()> {
        self.settle(true);
        let changes = std::mem::take(&mut self.changes);
        let outcome = self.with_database(|database| {
            let mut transaction = database.begin_write().map_err(failure)?;
            // So that opening never has to walk the tree.
            transaction.set_quick_repair(true);
            let mut table = transaction.open_table(RECORDS).map_err(failure)?;
            for (key, value) in &changes {
                match value {
                    Some(value) => table.insert(&key.0[..], &value[..]).map_err(failure)?,
                    None => table.remove(&key.0[..]).map_err(failure)?,
                };
            }
            drop(table);
            transaction.commit().map_err(failure)
        });
        match outcome {
            Ok(()) => self.changed_bytes = 0,
            Err(_) => self.changes = changes,
        }
        outcome
    }

    /// Moves the tree to the start of its file, and cuts off the rest.
    pub fn compact(&mut self) -> Result<()> {
        self.with_database(|it| it.compact(CompactionMode::Maximum).map(drop).map_err(failure))
    }
}
