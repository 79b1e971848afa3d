//! How much memory this process can take without being killed for it.
//!
//! Linux grants an allocation that it cannot back and kills the process later, so a key derivation
//! asks first. The answer is the least of what the machine and each enclosing cgroup have left.

use std::fs;
use std::path::Path;

/// Where one version of cgroups keeps its figures.
struct CgroupFiles {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// Page cache counts as usage, but gives way.
    cache: [&'static str; 2],
}

const V1: CgroupFiles = CgroupFiles {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};

const V2: CgroupFiles = CgroupFiles {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    cache: ["active_file", "inactive_file"],
};

/// The memory left, or `u64::MAX` where the system does not say.
pub(crate) fn available_bytes() -> u64 {
    available_under(Path::new("/"))
}

fn available_under(root: &Path) -> u64 {
    let machine = field(&text(&root.join("proc/meminfo")), "MemAvailable:");
    let mut least = machine.map_or(u64::MAX, |kib| kib.saturating_mul(1024));
    for line in text(&root.join("proc/self/cgroup")).lines() {
        let mut parts = line.splitn(3, ':').skip(1);
        let (files, group) = match (parts.next(), parts.next()) {
            (Some(""), Some(group)) => (&V2, group),
            (Some(names), Some(group)) if names.split(',').any(|n| n == "memory") => (&V1, group),
            _ => continue,
        };
        // In a container the named group may be out of sight, with its files at the mount's top.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let left = files.left_in(&root.join(files.mount).join(group));
            least = least.min(left.unwrap_or(u64::MAX));
        }
    }
    least
}

impl CgroupFiles {
    fn left_in(&self, group: &Path) -> Option<u64> {
        let number = |name| text(&group.join(name)).trim().parse::<u64>().ok();
        let limit = number(self.limit)?;
        let stat = text(&group.join("memory.stat"));
        let cache = self.cache.iter().filter_map(|name| field(&stat, name));
        let held = cache.fold(number(self.usage).unwrap_or(0), u64::saturating_sub);
        Some(limit.saturating_sub(held))
    }
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn field(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        if words.next()? == name { words.next()?.parse().ok() } else { None }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in [("proc/meminfo", "MemAvailable:  1000 kB\n")].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn without_cgroups_the_machine_decides() {
        assert_eq!(available_with(&[]), 1_024_000);
        assert_eq!(available_with(&[("proc/meminfo", "")]), u64::MAX);
    }

    #[test]
    fn a_parent_group_limits_and_cache_gives_way() {
        let left = available_with(&[
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/memory.max", "9000\n"),
            ("sys/fs/cgroup/a/memory.current", "8000\n"),
            ("sys/fs/cgroup/a/memory.stat", "anon 5000\nactive_file 1000\ninactive_file 2000\n"),
        ]);
        assert_eq!(left, 4000);
    }

    #[test]
    fn a_container_sees_its_own_group_at_the_top() {
        let left = available_with(&[
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/1f\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
        ]);
        assert_eq!(left, 6000);
    }
}
