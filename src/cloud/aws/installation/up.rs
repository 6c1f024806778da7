//! Making or upgrading an installation. Each step may be repeated, so an interrupted `up` resumes.

use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::{
    account::{Installation, Progress, SETUP_BUCKET, WORK_BUCKET, indented},
    machines::TAG,
    plan::{Earlier, Place, Plan, Wishes, key_pair_parameter},
    stacks::{Definition, Phase, Stack},
};
use crate::{
    catalog::{Catalog, Provider},
    cloud::installation::{Release, ServerStatus, template},
    rest::Deadline,
    units::Arch,
};

const START_TIMEOUT: Duration = Duration::from_mins(15);

/// A stack that is ready for a release.
pub(crate) struct Made {
    pub work_bucket: String,
    setup_bucket: String,
}

impl Installation {
    /// Changes nothing. `arch` is the program's.
    pub(crate) fn plan(
        &self,
        wishes: &Wishes,
        arch: Arch,
        catalog: &Catalog,
        progress: Progress<'_>,
    ) -> anyhow::Result<Plan> {
        let stack = self.settled_stack(progress)?;
        stack.iter().try_for_each(|stack| self.check_can_go_up(stack))?;
        let usable = stack.as_ref().filter(|stack| stack.phase() == Phase::Usable);
        let earlier = Earlier(usable.map(Stack::values).unwrap_or_default());
        let allow_from = earlier.allow_from(wishes)?;
        let running = self.machines.server()?.filter(|_| usable.is_some());
        let running = running.map(|server| server.instance_type);
        let server_type = earlier.server_type(wishes, arch, running.as_deref(), catalog)?;

        let zones = self.machines.zones_with(&server_type)?;
        let place = match earlier.place(wishes)? {
            Some(place) => place,
            None => Place::choose(self.machines.subnets(&wishes.subnets)?, &zones)?,
        };
        let zone = place.zone();
        ensure!(zones.contains(zone), "--server-type: {zone} does not sell {server_type}");
        let image = wishes.server_image.clone();
        let mut parameters = place.into_parameters();
        parameters.extend([
            (
                "ServerImage",
                image.map_or_else(|| self.machines.newest_debian(&self.region, arch), Ok)?,
            ),
            ("ServerType", server_type.clone()),
            ("NodePolicies", earlier.node_policies(wishes)),
        ]);
        let bucket = earlier.0.get(SETUP_BUCKET);
        let settings = bucket.map(|bucket| self.buckets.read(bucket, Release::SETTINGS_KEY));
        let earlier_settings = settings.transpose()?.flatten().unwrap_or_default();
        let replaces_server = wishes.replaces_server;
        Ok(Plan { allow_from, server_type, earlier_settings, replaces_server, parameters, stack })
    }

    fn check_can_go_up(&self, stack: &Stack) -> anyhow::Result<()> {
        let (name, region, status) = (self.name.cluster(), &self.region, &stack.stack_status);
        match stack.phase() {
            Phase::PartlyDeleted => bail!("{name} is partly deleted; run `snugfit destroy` first"),
            Phase::Stuck => bail!(
                "{name} is {status}; run `aws cloudformation continue-update-rollback --region \
                 {region} --stack-name {name}`, and then this again"
            ),
            _ => Ok(()),
        }
    }

    /// Creates or updates the stack, and waits for that.
    pub(crate) fn apply(
        &self,
        mut plan: Plan,
        key_pair: Option<&str>,
        tags: impl IntoIterator<Item = (String, String)>,
        progress: Progress<'_>,
    ) -> anyhow::Result<Made> {
        let name = self.name.cluster();
        plan.parameters.insert("KeyPair", key_pair_parameter(key_pair));
        let definition = Definition {
            template: &template(Provider::Aws, &self.region, &self.name, &plan.allow_from),
            parameters: &plan.parameters,
            tags: &Vec::from_iter(tags.into_iter().chain([(TAG.to_owned(), name.clone())])),
        };
        let is_upgrade = plan.is_upgrade();
        let stack = match plan.stack {
            Some(stack) if is_upgrade => {
                let is_changed = self.stacks.update(&stack.stack_id, &definition);
                match is_changed.context("cannot update the stack")? {
                    true => self.await_success(&stack, "UPDATE_COMPLETE", progress)?,
                    false => stack,
                }
            }
            failed => {
                failed.iter().try_for_each(|stack| self.delete_failed(stack, progress))?;
                self.stacks.create(&name, &definition).context("cannot create the stack")?;
                let stack = self.stack()?.context("the new stack is not listed; try again")?;
                self.await_success(&stack, "CREATE_COMPLETE", progress)?
            }
        };
        if is_upgrade && plan.replaces_server {
            progress("ending the server's machine, whose group then makes another");
            self.machines.terminate_servers()?;
        }
        let mut values = stack.values();
        let mut output = |key| values.remove(key).with_context(|| format!("{name} has no {key}"));
        Ok(Made { work_bucket: output(WORK_BUCKET)?, setup_bucket: output(SETUP_BUCKET)? })
    }

    fn await_success(
        &self,
        stack: &Stack,
        success: &str,
        progress: Progress<'_>,
    ) -> anyhow::Result<Stack> {
        let (stack, failures) = self.stacks.settle(&stack.stack_id, progress)?;
        ensure!(
            stack.stack_status == success,
            "the stack is {}; mend the cause, and run `snugfit up` again{}",
            stack.stack_status,
            indented(&failures)
        );
        Ok(stack)
    }

    fn delete_failed(&self, stack: &Stack, progress: Progress<'_>) -> anyhow::Result<()> {
        progress("deleting the stack whose creation failed");
        if let Some(bucket) = self.stacks.resources(&stack.stack_id)?.get(WORK_BUCKET) {
            self.buckets.delete_if_empty(bucket)?;
        }
        self.stacks.delete(&stack.stack_id)?;
        self.await_success(stack, "DELETE_COMPLETE", progress).map(drop)
    }

    /// The manifest goes first and comes last, so it never lists a file that is not there.
    pub(crate) fn publish(
        &self,
        made: &Made,
        release: &Release,
        progress: Progress<'_>,
    ) -> anyhow::Result<()> {
        let (buckets, bucket) = (&self.buckets, &made.setup_bucket);
        let earlier = buckets.read(bucket, Release::MANIFEST_KEY)?.unwrap_or_default();
        if earlier != release.manifest() {
            buckets.remove(bucket, Release::MANIFEST_KEY)?;
            for (key, bytes) in release.changed_since(&earlier) {
                progress(&format!("uploading {key}"));
                buckets.write(bucket, &key, bytes)?;
            }
        }
        // A machine answers a missing status with a new one, which shows that it is alive.
        buckets.remove(bucket, ServerStatus::KEY)?;
        Ok(buckets.write(bucket, Release::MANIFEST_KEY, release.manifest().as_bytes())?)
    }

    pub(crate) fn await_server(&self, made: &Made, release: &Release) -> anyhow::Result<()> {
        let status = Deadline::after(START_TIMEOUT).poll(|| {
            let text = self.buckets.read(&made.setup_bucket, ServerStatus::KEY);
            text.map(|text| release.status_in(&text?))
        })?;
        match status {
            Some(ServerStatus::Running) => Ok(()),
            Some(ServerStatus::Failed { log }) => bail!(
                "the server's machine cannot run this release, and keeps trying. It is billed \
                 until `snugfit destroy`. To go back, run `snugfit up` with a program that works, \
                 and with --config, which drops the earlier settings. Its log ends:\n{log}"
            ),
            None => bail!(
                "the server's machine has said nothing for {}; check that its subnet has a route \
                 to an internet gateway, and read its system log in EC2's console. It is billed \
                 until `snugfit destroy`",
                humantime::format_duration(START_TIMEOUT)
            ),
        }
    }
}
