//! Random requests under random policies: each reason is right, and every cure works when followed.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{at_most, catalog, planner, selectors};
use crate::{
    catalog::{Class, EngineKind},
    plan::{
        Allowance, Group, Offer, OptIn, Planner, Policy,
        explain::{
            cure::{Cure, Step},
            need::Need,
        },
    },
    task::Request,
    units::{Arch, Bytes, Dollars, Gpus, Millicores},
};

const CASES: u64 = 4000;

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn random_case(seed: u64) -> (Policy, Request) {
    let rng = &mut Rng::with_seed(seed);
    let mut names = |most| -> Vec<String> {
        let types = catalog().node_types().to_vec();
        (0..rng.usize(..=most)).map(|_| pick(rng, &types).name).collect()
    };
    let (listed, excluded) = (names(2), names(1));
    let ceilings = ["", "", "", ":0.02", ":9"];
    let policy = Policy {
        engine: pick(rng, &[EngineKind::Local, EngineKind::Kubernetes, EngineKind::AzureBatch]),
        node_types: listed
            .iter()
            .flat_map(|name| selectors(&format!("{name}{}", pick(rng, &ceilings))))
            .collect(),
        exclude_node_types: excluded,
        allow: pick(rng, &[vec![], vec![OptIn::Gpu, OptIn::Arm], vec![OptIn::Class(Class::Metal)]]),
        architectures: pick(rng, &[vec![Arch::X86_64], vec![Arch::X86_64, Arch::Arm64]]),
        spot: rng.bool(),
        node_storage: pick(rng, &[None, None, Some(Bytes::gib(50))]),
        ..Policy::default()
    };
    let gpus = pick(rng, &[0, 0, 0, 0, 1, 2, 8]);
    let request = Request {
        forbids_restart: false,
        headroom: Bytes::ZERO,
        time_limit: None,
        cpus: Millicores::cpus(pick(rng, &[0, 1, 1, 2, 16, 70, 2000])),
        memory: Bytes::gib(pick(rng, &[0, 1, 2, 4, 60, 200, 400, 8192])),
        disk: pick(rng, &[0, 20, 20, 48, 300, 90_000, u64::MAX].map(Bytes::gib)),
        gpus: Gpus::whole(gpus),
        gpu_model: pick(rng, &[None, Some("t4"), Some("H100")])
            .filter(|_| gpus > 0)
            .map(Into::into),
        arch: pick(rng, &[None, None, None, Some(Arch::X86_64), Some(Arch::Arm64)]),
        spot: pick(rng, &[None, None, Some(true), Some(false)]),
        direct: None,
        gpu_memory: pick(rng, &[None, None, Some(16), Some(20), Some(80)])
            .filter(|_| gpus > 0)
            .map(Bytes::gib),
        node_type: pick(
            rng,
            &["M5.metal", "g4dn.xlarge", "r6g.16xlarge", "t2.medum", "other"].map(Some),
        )
        .filter(|_| rng.u8(..4) == 0)
        .map(Into::into),
    };
    (policy, request)
}

/// Checks every offer, without the index that explanations use.
fn fits(planner: &Planner, request: &Request) -> bool {
    planner
        .offers()
        .iter()
        .any(|offer| planner.admits(offer, request) && planner.fits_alone(offer, request))
}

fn take_step(step: Step, offer: &Offer, policy: &mut Policy, request: &mut Request) {
    let name = &offer.node_type.name;
    match step {
        Step::StopExcluding => policy.exclude_node_types.retain(|excluded| excluded != name),
        Step::List => policy.node_types.extend(selectors(name)),
        Step::Allow(opt_in) => policy.allow.push(opt_in),
        Step::ProvideImage => policy.architectures.push(offer.node_type.arch),
        Step::RaiseSpotCeiling => policy
            .node_types
            .extend(selectors(&format!("{name}:{}", offer.machine_price().as_f64()))),
        Step::AcceptSpot => request.spot = Some(true),
    }
}

/// Applies a cure as a user would, reading any smaller size from its text.
fn follow(cure: &Cure<'_>, policy: &mut Policy, request: &mut Request) -> &'static str {
    match cure {
        Cure::WrongUnit(mistakes) => {
            mistakes.iter().for_each(|mistake| mistake.need.set(request, mistake.meant));
            "unit"
        }
        Cure::NodeStorage(size) => {
            policy.node_storage = Some(*size);
            "storage"
        }
        Cure::Permit { offer, steps } => {
            steps.iter().for_each(|&step| take_step(step, offer, policy, request));
            "permit"
        }
        Cure::Spelling(offer) => {
            request.node_type = Some(offer.node_type.name.as_str().into());
            "spelling"
        }
        Cure::OtherType(_) => {
            request.node_type = None;
            "type"
        }
        Cure::GpuModel(models) => {
            request.gpu_model = models.first().map(|&model| model.into());
            "model"
        }
        Cure::Arch(arch) => {
            request.arch = Some(*arch);
            "arch"
        }
        Cure::Smaller { amounts, .. } => {
            let text = cure.to_string();
            let size_before = |noun| {
                let words: Vec<&str> = text.split_once(noun).unwrap().0.rsplitn(3, ' ').collect();
                format!("{} {}", words[1], words[0]).parse().unwrap()
            };
            for &(need, amount) in amounts {
                match need {
                    Need::Memory => request.memory = size_before(" of memory"),
                    Need::Disk => request.disk = size_before(" of scratch"),
                    _ => need.set(request, amount),
                }
            }
            "smaller"
        }
    }
}

#[test]
fn a_task_is_unfit_exactly_when_no_offer_takes_it_and_every_cure_works() {
    let (mut cures_seen, mut codes_seen) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..CASES {
        let (policy, request) = random_case(seed);
        let original = planner(&policy);
        let unfit = original.why_unfit(&request);
        assert_eq!(unfit.is_none(), fits(&original, &request), "seed {seed}");
        let Some(unfit) = unfit else { continue };
        codes_seen.insert(unfit.code());
        let text = unfit.to_string();
        assert!(!text.contains("(0 short)") && !text.contains("(0 MiB short)"), "{text}");
        for cure in unfit.cures(&unfit.nearest()) {
            let (mut policy, mut request) = (policy.clone(), request.clone());
            cures_seen.insert(follow(&cure, &mut policy, &mut request));
            assert!(fits(&planner(&policy), &request), "seed {seed}: {cure}\n{text}");
        }
    }
    assert_eq!((cures_seen.len(), codes_seen.len()), (8, 7));
}

#[test]
fn a_task_can_never_start_exactly_when_an_empty_fleet_may_buy_nothing_for_it() {
    let mut never = 0;
    for seed in 0..CASES {
        let (mut policy, request) = random_case(seed);
        let rng = &mut Rng::with_seed(!seed);
        policy.max_nodes = pick(rng, &[None, None, Some(0), Some(5)]);
        policy.max_hourly_cost =
            pick(rng, &[None, Some(97_000), Some(1_000_000)]).map(Dollars::new);
        policy.counts = pick(rng, &[vec![], vec![at_most(0, "m*")], vec![at_most(1, "*")]]);
        let planner = planner(&policy);
        let load = [Group::one(&request)];
        let is_stuck =
            fits(&planner, &request) && planner.cheapest(&load, &Allowance::new(&policy)).is_none();
        let wait = planner.limit_too_low(&request);
        assert_eq!(wait.is_some(), is_stuck, "seed {seed}");
        assert!(wait.is_none_or(|wait| wait.to_string().contains("too low for even one")));
        never += usize::from(is_stuck);
    }
    assert!(never > 20);
}
