//! Finding an installation in an account, and the way into its server.

use std::net::SocketAddr;

use anyhow::{Context, ensure};

use super::{
    buckets::Buckets,
    machines::Machines,
    stacks::{Phase, Stack, Stacks},
};
use crate::{
    cloud::{
        aws::{
            credentials::{CredentialCache, Source},
            service::{CLOUDFORMATION, EC2, S3, Service},
        },
        installation::{Name, SERVER_PORT, ServerStatus},
        settings::aws::AwsSettings,
    },
    model::CloudError,
};

/// How the template's description starts.
const DESCRIPTION: &str = "A snugfit server";
pub(super) const SETUP_BUCKET: &str = "SetupBucket";
pub(super) const WORK_BUCKET: &str = "WorkBucket";

/// Is told of each step, in a line for people.
pub(crate) type Progress<'a> = &'a dyn Fn(&str);

/// One name in one region, whether or not its stack exists.
pub(crate) struct Installation {
    pub(super) name: Name,
    pub(super) region: String,
    pub(super) stacks: Stacks,
    pub(super) buckets: Buckets,
    pub(super) machines: Machines,
}

impl Installation {
    /// Makes no call.
    pub(crate) fn open(settings: &AwsSettings, name: &Name) -> Result<Self, CloudError> {
        let region = settings.region()?;
        let source = settings.profile.clone().map_or(Source::DefaultChain, Source::Profile);
        let credentials = CredentialCache::new(source, region, settings);
        let service = |api| Service::new(api, region, settings.endpoint.as_ref(), &credentials);
        Ok(Self {
            name: name.clone(),
            region: region.to_owned(),
            stacks: Stacks(service(CLOUDFORMATION)?),
            buckets: Buckets(service(S3)?),
            machines: Machines { ec2: service(EC2)?, cluster: name.cluster() },
        })
    }

    /// The server's token, and its authority's certificate in PEM.
    pub(crate) fn secrets(&self) -> anyhow::Result<(String, String)> {
        let (name, region) = (self.name.cluster(), &self.region);
        let stack = self.stack()?.with_context(|| {
            format!(
                "there is no stack {name} in {region}; check the credentials, or run `snugfit up`"
            )
        })?;
        let bucket = stack.values().remove(SETUP_BUCKET);
        let unfinished = "the server has not started yet; `snugfit up` waits for it";
        let bucket = bucket.context(unfinished)?;
        let read = |key| self.buckets.read(&bucket, key)?.context(unfinished);
        Ok((read(ServerStatus::TOKEN_KEY)?.trim().to_owned(), read(ServerStatus::AUTHORITY_KEY)?))
    }

    /// A new machine has a new address.
    pub(crate) fn address(&self) -> anyhow::Result<SocketAddr> {
        let address = self.machines.server()?.and_then(|server| server.ip_address);
        let address =
            address.context("the server has no machine just now; try in a few minutes")?;
        Ok((address, SERVER_PORT).into())
    }

    /// Refuses a stack of this name that another template made.
    pub(super) fn stack(&self) -> anyhow::Result<Option<Stack>> {
        let name = self.name.cluster();
        let stack = self.stacks.find(&name).context("cannot read the stack")?;
        ensure!(
            stack.iter().all(|it| it.description.starts_with(DESCRIPTION)),
            "the stack {name} is not snugfit's, and is left alone; choose another --name"
        );
        Ok(stack)
    }

    /// Like [`Self::stack`], but first waits for an operation that an earlier command started.
    pub(super) fn settled_stack(&self, progress: Progress<'_>) -> anyhow::Result<Option<Stack>> {
        match self.stack()? {
            Some(stack) if stack.phase() == Phase::Changing => {
                progress("the stack is changing already, so this waits for that");
                let (stack, _) = self.stacks.settle(&stack.stack_id, progress)?;
                Ok(Some(stack).filter(|it| it.phase() != Phase::Deleted))
            }
            stack => Ok(stack),
        }
    }
}

/// Each reason on a line of its own.
pub(super) fn indented(reasons: &[String]) -> String {
    reasons.iter().map(|reason| format!("\n  {reason}")).collect()
}
