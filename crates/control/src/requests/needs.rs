//! The files that a volume and its program depend on, so that a command can keep its output off them.

use flexcrypt::{Needs, Result};
use serde::{Deserialize, Serialize};

use super::GetStatus;
use crate::{Job, Operation, Session};

/// Gives the role and the path of each.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListNeeds;

impl Operation for ListNeeds {
    fn run(self, job: &mut Job<'_>) -> Result<Self::Reply> {
        Ok(job.volume().needs().into_iter().map(|(role, path)| (role, path.into())).collect())
    }
}

impl Session {
    /// What the volume and the program that has it open depend on.
    pub fn needs(&mut self) -> Result<Needs> {
        if let Ok(files) = self.call(ListNeeds) {
            let files = files.into_iter().map(|(role, path)| (role, path.into()));
            return Ok(Needs::default().and(files));
        }
        // A server of the first release tells only this much.
        let state = self.call(GetStatus)?.state;
        let needs = Needs::default().counter(state.counter.as_ref().map(|it| &*it.address));
        let stores = state.regions.iter().filter_map(|region| region.store.as_ref()?.parse().ok());
        Ok(stores.fold(needs, |needs, store| needs.other_store(&store)))
    }
}
