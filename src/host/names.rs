//! Resolving host names in a static build.

/// Restricts a static glibc to the two name sources that it contains, files and DNS. For any other
/// source in nsswitch.conf it would load the machine's own library, and may crash unless that is
/// from the very same glibc. Call this before any thread starts.
pub(crate) fn use_built_in_resolvers() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    #[expect(unsafe_code, reason = "no crate binds it")]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both are static C strings, and no other thread is resolving a name.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}
