//! Who has made a request. The kernel sends only a user and a group, so for the few requests whose
//! answer depends on more, the rest comes from `/proc`.

use std::fs::read_to_string;

use fuser::Request;
use rustix::thread::CapabilitySet;

pub struct Caller {
    uid: Option<u32>,
    groups: Vec<u32>,
    capabilities: CapabilitySet,
}

impl Caller {
    /// If the process cannot be seen, or an overlay acts for it under other ids, then root has
    /// every capability and anyone else has none.
    pub fn of(request: &Request) -> Self {
        Self::from_proc(request).unwrap_or_else(|| Self {
            uid: request.uid(),
            groups: request.gid().into_iter().collect(),
            capabilities: match request.uid() {
                Some(0) => CapabilitySet::all(),
                _ => CapabilitySet::empty(),
            },
        })
    }

    fn from_proc(request: &Request) -> Option<Self> {
        let folder = format!("/proc/{}", request.pid());
        let status = std::fs::read(format!("{folder}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field =
            |name| Some(status.lines().find_map(|it| it.strip_prefix(name))?.split_whitespace());
        // The fourth id is the one for files.
        let uid = field("Uid:")?.nth(3)?.parse().ok().filter(|&uid| Some(uid) == request.uid())?;
        let groups = field("Groups:")?.filter_map(|it| it.parse().ok()).chain(request.gid());
        let capabilities = u64::from_str_radix(field("CapEff:")?.next()?, 16).ok()?;
        // Anyone can have every capability in a user namespace of their own.
        let [theirs, ours] =
            [&folder, "/proc/self"].map(|it| read_to_string(format!("{it}/uid_map")).ok());
        let capabilities =
            CapabilitySet::from_bits_retain(if theirs == ours { capabilities } else { 0 });
        Some(Self { uid: Some(uid), groups: groups.collect(), capabilities })
    }

    pub fn is(&self, uid: u32) -> bool {
        self.uid == Some(uid)
    }

    pub fn has(&self, capability: CapabilitySet) -> bool {
        self.capabilities.contains(capability)
    }

    /// Whether a file of this group that the caller changes can stay set-group-id.
    pub fn may_set_gid(&self, gid: u32) -> bool {
        self.groups.contains(&gid) || self.has(CapabilitySet::FSETID)
    }
}
