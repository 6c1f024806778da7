//! Keeping secrets out of reports.

/// `text` without its user, password, query and fragment.
pub(super) fn url(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.to_owned() };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let authority = rest.split('/').next().unwrap_or_default();
    // Azure writes a container's name where others write a user.
    let is_container = scheme.starts_with("abfs") && !authority.contains(':');
    let start = authority.rfind('@').filter(|_| !is_container).map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[start..])
}

/// A message from a library or a server, with its URLs redacted and the environment's secrets
/// hidden.
pub(super) fn message(text: &str, environment: impl Iterator<Item = (String, String)>) -> String {
    let mut text = text.split_whitespace().map(url).collect::<Vec<_>>().join(" ");
    for (name, value) in environment {
        let is_secret = ["KEY", "SECRET", "TOKEN", "PASSWORD"].iter().any(|w| name.contains(w));
        // Shorter values are flags such as `true`, and hiding them would hide ordinary words.
        if is_secret && value.len() >= 8 {
            text = text.replace(&value, "[hidden]");
        }
    }
    text
}
