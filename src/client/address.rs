//! Finding a server and its token.

use std::{
    fmt, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use url::Url;

use super::ClientError;
use crate::protocol::{state_folder, state_folder::TOKEN_VARIABLE};

pub(crate) const SERVER_VARIABLE: &str = "SNUGFIT_SERVER";

/// The paths that people give to TES clients, and so may paste into `--server` too.
const TES_PATHS: [&str; 3] = ["/ga4gh/tes/v1", "/api/v1", "/v1"];

pub(crate) struct Address {
    pub(super) url: Url,
    pub(super) token: Option<String>,
    /// The authority that the state folder's server has made, if the address may be that server's.
    pub(super) authority: Option<PathBuf>,
}

impl Address {
    /// Whatever is not given is read from the state folder. The folder's token goes only to this
    /// machine, or to the server that the folder names.
    pub(crate) fn find(
        server: Option<&str>,
        token: Option<String>,
        folder: Option<&Path>,
    ) -> Result<Self, ClientError> {
        let in_folder =
            |file: fn(&Path) -> PathBuf| folder.map_or(Ok(None), |it| read_line(&file(it)));
        let own_url = || in_folder(state_folder::url_file)?.as_deref().map(parse).transpose();
        let url = match server {
            Some(server) => parse(server)?,
            None => own_url()?.ok_or_else(|| no_server(folder))?,
        };
        let token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        let mut address = Self { url, token, authority: None };
        if address.is_loopback() || own_url().ok().flatten().as_ref() == Some(&address.url) {
            address.authority = folder.map(state_folder::authority_file).filter(|it| it.exists());
            if address.token.is_none() {
                address.token = in_folder(state_folder::token_file)?;
            }
        }
        Ok(address)
    }

    pub(super) fn is_loopback(&self) -> bool {
        crate::rest::is_loopback(&self.url)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.as_str().trim_end_matches('/'))
    }
}

/// An error does not quote `server`, which may hold a password.
fn parse(server: &str) -> Result<Url, ClientError> {
    let refuse = |fault: &str| ClientError::Setup(format!("--server ({SERVER_VARIABLE}): {fault}"));
    let server = server.trim().trim_end_matches('/');
    let server = TES_PATHS.iter().find_map(|path| server.strip_suffix(path)).unwrap_or(server);
    let scheme = if server.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{server}")).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none());
    let url = url.ok_or_else(|| refuse("give a URL such as http://127.0.0.1:8000"))?;
    if url.password().is_some() || !url.username().is_empty() {
        return Err(refuse(&format!("leave out the user and password, and set {TOKEN_VARIABLE}")));
    }
    Ok(url)
}

fn read_line(file: &Path) -> Result<Option<String>, ClientError> {
    match fs::read_to_string(file) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(ClientError::Setup(format!(
            "cannot read {}: {error}; set {SERVER_VARIABLE} and {TOKEN_VARIABLE} instead",
            file.display()
        ))),
    }
}

fn no_server(folder: Option<&Path>) -> ClientError {
    let place = folder.map_or_else(String::new, |it| format!(" in {}", it.display()));
    ClientError::Setup(format!(
        "no server is running{place}; start `snugfit serve`, or name one with --server \
         ({SERVER_VARIABLE}) or --state-dir"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_named_as_people_paste_it() {
        for text in
            ["localhost:8000", "http://localhost:8000/", " http://localhost:8000/ga4gh/tes/v1"]
        {
            assert_eq!(parse(text).unwrap().as_str(), "http://localhost:8000/");
        }
        for text in ["", "ftp://localhost", "http://me:hunter2@localhost"] {
            assert!(!parse(text).unwrap_err().to_string().contains("hunter2"));
        }
    }

    #[test]
    fn the_folders_token_goes_to_no_other_machine() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(state_folder::token_file(folder.path()), "kept\n").unwrap();
        fs::write(state_folder::url_file(folder.path()), "https://own.invalid:8000\n").unwrap();
        let token = |server, given: Option<&str>| {
            Address::find(server, given.map(From::from), Some(folder.path())).unwrap().token
        };
        for server in [None, Some("[::1]:9"), Some("https://own.invalid:8000/")] {
            assert_eq!(token(server, Some("")).as_deref(), Some("kept"));
            assert_eq!(token(server, Some("given")).as_deref(), Some("given"));
        }
        assert_eq!(token(Some("https://other.invalid:8000"), None), None);
    }
}
