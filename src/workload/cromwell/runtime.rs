//! A call's `runtimeAttributes`, as each backend spells them.

use serde_json::{Map, Value};

use crate::{
    units::{Bytes, Gpus, Millicores, ParseError, Rounding::Up},
    workload::{builder::Entry, json_values::amount},
};

/// Keys are in lower case and without underscores. The first that a call has wins.
const CPU_KEYS: [&str; 7] = ["cpu", "cpus", "cpucores", "cores", "threads", "ncpus", "cpumin"];
/// Each with the unit of a bare number. Cromwell's MB and GB are binary.
const MEMORY_KEYS: [(&str, Option<Bytes>); 7] = [
    ("memory", Some(Bytes::new(1))),
    ("memorymb", Some(Bytes::mib(1))),
    ("memorygb", Some(Bytes::gib(1))),
    ("memmb", Some(Bytes::mib(1))),
    ("memgb", Some(Bytes::gib(1))),
    ("mem", None),
    ("memorymin", None),
];
/// The first is that of the Slurm backend in Cromwell's manual.
const MIB_PER_CPU_KEYS: [&str; 2] = ["requestedmemorymbpercore", "mempercpu"];
const DISK_KEYS: [&str; 3] = ["disks", "disk", "diskgb"];
const GPU_KEYS: [&str; 3] = ["gpucount", "gpus", "gpu"];

struct Attributes<'a>(Vec<(String, &'a str, &'a Value)>);

pub(super) fn request(attributes: &Map<String, Value>) -> Result<Entry<'_>, String> {
    let plain = |key: &str| key.to_ascii_lowercase().replace('_', "");
    let attributes =
        Attributes(attributes.iter().map(|(key, value)| (plain(key), &**key, value)).collect());
    let cpus = attributes.first(&CPU_KEYS, str::parse::<Millicores>)?;
    let cpus = cpus.filter(|&cpus| cpus > Millicores::ZERO);
    let gpus = attributes.first(&GPU_KEYS, gpus)?;
    let is_preemptible = |text: &str| Ok(!["false", "0"].contains(&&*text.to_ascii_lowercase()));
    Ok(Entry {
        cpus,
        memory: attributes.memory(cpus)?.filter(|&memory| memory > Bytes::ZERO),
        disk: attributes.first(&DISK_KEYS, disks)?.filter(|&disk| disk > Bytes::ZERO),
        gpus,
        // Workflows name a model even where they ask for no GPU.
        gpu_model: attributes.text("gputype").filter(|_| gpus > Some(Gpus::ZERO)),
        // Zero is the default, and so does not forbid spot nodes.
        spot: attributes.first(&["preemptible"], is_preemptible)?.filter(|&is_spot| is_spot),
        ..Entry::default()
    })
}

impl<'a> Attributes<'a> {
    fn find(&self, wanted: &str) -> Option<(&'a str, &'a Value)> {
        self.0.iter().find(|(plain, ..)| plain == wanted).map(|&(_, key, value)| (key, value))
    }

    fn text(&self, key: &str) -> Option<&'a str> {
        self.find(key)?.1.as_str().filter(|text| !text.is_empty())
    }

    fn first<T>(
        &self,
        keys: &[&str],
        parse: impl Fn(&str) -> Result<T, ParseError>,
    ) -> Result<Option<T>, String> {
        let found = keys.iter().filter_map(|key| self.find(key));
        found.filter_map(|(key, value)| amount(key, value, &parse).transpose()).next().transpose()
    }

    fn memory(&self, cpus: Option<Millicores>) -> Result<Option<Bytes>, String> {
        for (key, unit) in MEMORY_KEYS {
            if let Some(memory) = self.first(&[key], |text| Bytes::parse(text, unit, Up))? {
                return Ok(Some(memory));
            }
        }
        let each = self.first(&MIB_PER_CPU_KEYS, |it| Bytes::parse(it, Some(Bytes::mib(1)), Up))?;
        Ok(each.map(|each| each * cpus.map_or(1, |cpus| cpus.get().div_ceil(1000))))
    }
}

/// WDL 1.1's `gpu` is true or false.
fn gpus(text: &str) -> Result<Gpus, ParseError> {
    let is_wanted = text.to_ascii_lowercase().parse::<bool>();
    is_wanted.map_or_else(|_| text.parse(), |is_wanted| Ok(Gpus::whole(is_wanted.into())))
}

/// The sum of `local-disk 100 HDD, /mnt 2 TiB`. A mount point may come with no size, as on AWS.
fn disks(text: &str) -> Result<Bytes, ParseError> {
    let size = |disk: &str| {
        let words = disk.split([' ', '[', ']', '"']).filter(|word| !word.is_empty());
        let is_mount = |word: &&str| word.starts_with('/') || *word == "local-disk";
        let is_type = |word: &&str| ["HDD", "SSD", "LOCAL"].contains(&&*word.to_ascii_uppercase());
        let size: String = words.filter(|word| !is_mount(word) && !is_type(word)).collect();
        if size.is_empty() { Ok(Bytes::ZERO) } else { Bytes::parse(&size, Some(Bytes::gib(1)), Up) }
    };
    text.split(',').map(size).sum()
}
