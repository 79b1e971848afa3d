//! Adding and dropping regions.

use flexcrypt::{Error, ErrorKind, Location, RegionRole, RegionStatus, Result, Status, Volume};
use serde::{Deserialize, Serialize};

use super::{GetStatus, RegionReport, StatusReport, invalid};
use crate::{Job, Operation};

/// Adds a second copy of the data, and starts filling it. Asking for a mirror that is there already
/// changes nothing.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddMirror {
    /// Its cipher, if not the volume's own.
    cipher: Option<String>,
    /// The [address](Location::address) of a store of its own.
    store: Option<String>,
    /// What the client sees there. In a container, the same path may lead to another file.
    landmark: Option<String>,
    /// Whether to destroy what that store holds.
    force: bool,
}

impl AddMirror {
    /// In `store`, or else in the volume's own.
    pub fn new(cipher: Option<&str>, store: Option<&Location>, force: bool) -> Result<Self> {
        let store = store.map(Location::address).transpose()?;
        let landmark = parse(store.as_deref())?.as_ref().and_then(landmark);
        Ok(Self { cipher: cipher.map(str::to_owned), store, landmark, force })
    }
}

fn parse(address: Option<&str>) -> Result<Option<Location>> {
    address.map(|address| Location::parse(address.as_ref())).transpose()
}

/// The identity of a local store, or of its folder while it is missing.
fn landmark(store: &Location) -> Option<String> {
    let mut places = store.as_path()?.ancestors().take(2).map(Location::from);
    places.find_map(|place| Some(place.identities().ok()?.first()?.to_string()))
}

impl Operation for AddMirror {
    fn run(self, job: &mut Job<'_>) -> Result<StatusReport> {
        let volume = job.volume();
        let Status { regions, cipher: own, .. } = volume.status()?;
        let cipher = volume.resolve_cipher(self.cipher.as_deref().unwrap_or(&own))?;
        let store = parse(self.store.as_deref())?;
        if let Some(store) = store.as_ref().filter(|store| landmark(store) != self.landmark) {
            let problem = format!(
                "the program that has the volume open does not see the same {store}; give a store \
                 that both see"
            );
            return Err(Error::new(ErrorKind::Io, problem));
        }
        let is_asked_for = |region: &RegionStatus| {
            region.role != RegionRole::Stale
                && (region.cipher == cipher || self.cipher.is_none())
                && is_in(region, store.as_ref())
        };
        // In one store, the region that serves reads is no mirror of itself.
        let mut candidates =
            regions.iter().filter(|region| store.is_some() || region.role != RegionRole::Serving);
        if regions.len() < 2 || !candidates.any(is_asked_for) {
            match store {
                Some(store) => volume.add_mirror_in(cipher, store, self.force)?,
                None => volume.add_mirror(cipher)?,
            }
        }
        GetStatus.run(job)
    }
}

/// Without a store, whether the region shares the volume's only one.
fn is_in(region: &RegionStatus, store: Option<&Location>) -> bool {
    let (Some(address), Some(store)) = (&region.store, store) else {
        return region.store.is_none() && store.is_none();
    };
    let recorded = Location::parse(address.as_ref()).and_then(|recorded| recorded.identities());
    let asked = store.identities().unwrap_or_default();
    recorded.is_ok_and(|recorded| recorded.iter().any(|identity| asked.contains(identity)))
}

/// Records where the two stores are now.
#[derive(Debug, Serialize, Deserialize)]
pub struct RememberStores;

impl Operation for RememberStores {
    fn run(self, job: &mut Job<'_>) -> Result<StatusReport> {
        job.volume().remember_stores().and_then(|()| GetStatus.run(job))
    }
}

/// Destroys the key of a region, and gives back its space.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DropRegion {
    /// The one with this number.
    Number(usize),
    /// The only one whose active cipher this is.
    Cipher(String),
}

/// The outcome of a [`DropRegion`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Dropped {
    /// The region that is gone.
    pub dropped: RegionReport,
    /// The other, as it was just before.
    pub kept: Option<RegionReport>,
    /// Whether its store had a secure discard, if that is a block device.
    pub secure_discard: Option<bool>,
}

impl Operation for DropRegion {
    fn run(self, job: &mut Job<'_>) -> Result<Dropped> {
        self.carry_out(job, Volume::drop_region)
    }
}

/// Like [`DropRegion`], even if the other region has damage on record.
#[derive(Debug, Serialize, Deserialize)]
pub struct ForceDropRegion(pub DropRegion);

impl Operation for ForceDropRegion {
    fn run(self, job: &mut Job<'_>) -> Result<Dropped> {
        self.0.carry_out(job, Volume::force_drop_region)
    }
}

impl DropRegion {
    fn carry_out(self, job: &Job<'_>, drop: fn(&Volume, usize) -> Result<()>) -> Result<Dropped> {
        let regions = job.volume().status()?.regions;
        let present: Vec<_> = regions
            .iter()
            .map(|region| format!("region {} ({})", region.number, region.cipher))
            .collect();
        let (mut named, mut others): (Vec<_>, Vec<_>) =
            regions.into_iter().map(RegionReport::from).partition(|region| match &self {
                Self::Number(number) => region.number == *number,
                Self::Cipher(cipher) => region.cipher == *cipher,
            });
        let Some(dropped) = named.pop() else {
            let present = present.join(" and ");
            return Err(invalid(format!("there is no such region; the volume has {present}")));
        };
        if !named.is_empty() {
            return Err(invalid("both copies have that cipher; pick one with --region"));
        }
        drop(job.volume(), dropped.number)?;
        let secure_discard = job.volume().take_secure_discards().pop().map(|(_, had)| had);
        Ok(Dropped { dropped, kept: others.pop(), secure_discard })
    }
}
