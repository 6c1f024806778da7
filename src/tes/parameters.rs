//! TES has no field for GPUs, architecture or a time limit, so they go in `backend_parameters`.

pub(super) const GPU_COUNT_KEYS: [&str; 5] =
    ["gpus", "gpu", "gpu_count", "gpucount", "nvidia.com/gpu"];
pub(super) const GPU_MODEL_KEYS: [&str; 3] = ["gpu_model", "gpu_type", "gputype"];
pub(super) const ARCH_KEYS: [&str; 2] = ["arch", "architecture"];
pub(super) const TIME_LIMIT_KEY: &str = "time_limit";
/// The spellings that messages suggest.
pub(super) const MAIN_KEYS: [&str; 4] =
    [GPU_COUNT_KEYS[0], GPU_MODEL_KEYS[0], ARCH_KEYS[0], TIME_LIMIT_KEY];

/// Keys are matched in any letter case.
pub(super) fn is_one_of(key: &str, known: &[&str]) -> bool {
    known.iter().any(|known| key.eq_ignore_ascii_case(known))
}

/// Every key that is understood, in any letter case.
pub(crate) fn parameter_keys() -> impl Iterator<Item = &'static str> {
    GPU_COUNT_KEYS.into_iter().chain(GPU_MODEL_KEYS).chain(ARCH_KEYS).chain([TIME_LIMIT_KEY])
}
