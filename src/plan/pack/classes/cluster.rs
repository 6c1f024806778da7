//! Dividing shapes into classes of similar ones, by cutting the most varied class in two.

use crate::{
    plan::pack::{bins::amounts, problem::Problem, shape::Shape},
    task::Request,
    units::{Bytes, Gpus, Millicores},
};

/// More classes make the relaxation slower, and fewer make it less like the real problem.
const CLASSES: usize = 64;

/// Tasks of one shape in a class.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub shape: usize,
    pub count: u64,
    /// The request's amounts. Looking them up in the list of shapes would miss the cache.
    amounts: [u64; 4],
    /// The request's price at typical rates, for each resource.
    pub size: [f32; 4],
}

impl Member {
    /// A request that gets the same allocation. All but its size comes from `like`, which is of its class.
    pub(super) fn request(&self, like: &Request) -> Request {
        request_for(self.amounts, like)
    }
}

fn request_for([cpus, memory, gpus, disk]: [u64; 4], like: &Request) -> Request {
    let request = Request::new(Millicores::new(cpus), Bytes::new(memory), Bytes::new(disk));
    Request {
        gpus: Gpus::new(gpus),
        direct: like.direct.clone(),
        headroom: like.headroom,
        ..request
    }
}

pub(super) fn cluster(problem: Problem<'_>, demand: &[(usize, u64)]) -> Vec<Vec<Member>> {
    let rates = problem.bins.rates();
    let dedicated_from = problem.bins.planner.policy().dedicated_from;
    let mut classes: Vec<Vec<Member>> = Vec::new();
    for &(shape, count) in demand {
        let Shape { request, terms, .. } = &problem.shapes[shape];
        // Tasks that differ in these have no meaningful mean.
        let family = 2 * terms + usize::from(request.disk >= dedicated_from);
        classes.resize_with(classes.len().max(family + 1), Vec::new);
        let size = std::array::from_fn(|i| (amounts(request)[i] as f64 * rates[i]) as f32);
        classes[family].push(Member { shape, count, amounts: amounts(request), size });
    }
    classes.retain(|members| !members.is_empty());
    let mut cuts: Vec<Cut> = classes.iter().map(|members| Cut::of(members)).collect();
    for _ in 0..CLASSES.saturating_sub(classes.len()).max(CLASSES / 2) {
        let widest = (0..cuts.len()).max_by(|&i, &j| cuts[i].spread.total_cmp(&cuts[j].spread));
        let Some(widest) = widest.filter(|&widest| cuts[widest].spread > 0.0) else { break };
        let Cut { resource, at, .. } = cuts[widest];
        let upper: Vec<Member> =
            classes[widest].extract_if(.., |member| member.size[resource] > at).collect();
        classes[widest].shrink_to_fit();
        cuts[widest] = Cut::of(&classes[widest]);
        cuts.push(Cut::of(&upper));
        classes.push(upper);
    }
    classes
}

/// Where to divide a class: at the mean of the resource in which its members differ most.
#[derive(Clone, Copy)]
struct Cut {
    resource: usize,
    at: f32,
    /// The sum of squared differences from that mean, or zero if it would not divide them.
    spread: f64,
}

impl Cut {
    fn of(members: &[Member]) -> Self {
        let (mut tasks, mut sums, mut squares) = (0.0, [0.0; 4], [0.0; 4]);
        let (mut least, mut most) = ([f32::MAX; 4], [0.0_f32; 4]);
        for member in members {
            tasks += member.count as f64;
            for (resource, size) in member.size.into_iter().enumerate() {
                sums[resource] += member.count as f64 * f64::from(size);
                squares[resource] += member.count as f64 * f64::from(size) * f64::from(size);
                least[resource] = least[resource].min(size);
                most[resource] = most[resource].max(size);
            }
        }
        let cuts = (0..4).map(|resource| {
            let mean = sums[resource] / tasks;
            let divides = (least[resource]..most[resource]).contains(&(mean as f32));
            let spread = if divides { squares[resource] - mean * sums[resource] } else { 0.0 };
            Self { resource, at: mean as f32, spread }
        });
        let none = Self { resource: 0, at: 0.0, spread: 0.0 };
        cuts.fold(none, |best, cut| if cut.spread > best.spread { cut } else { best })
    }
}

/// The mean of `members`, or the first of them if nothing fits the mean.
pub(super) fn mean(problem: Problem<'_>, members: &[Member]) -> Shape {
    let (mut tasks, mut sums) = (0.0, [0.0; 4]);
    for member in members {
        tasks += member.count as f64;
        sums = std::array::from_fn(|i| sums[i] + member.amounts[i] as f64 * member.count as f64);
    }
    let first = problem.shapes[members[0].shape].clone();
    let request = request_for(sums.map(|sum| (sum / tasks).round() as u64), &first.request);
    let mean = [Shape { request, ..first }];
    let fits = Problem { shapes: &mean, ..problem }.cheapest(&[(0, 1)], |_, _| true).is_some();
    let [mean] = mean;
    if fits { mean } else { first }
}
