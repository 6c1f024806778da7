//! Classifying AWS's errors by their code. The HTTP status misleads: a lack of capacity is a 500.

use serde::Deserialize;

use crate::{
    model::CloudError,
    rest::{Reply, RestError},
    units::Millicores,
};

const CAPACITY: &[&str] = &[
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "InsufficientHostCapacity",
    "InsufficientInstanceCapacity",
    "InsufficientVolumeCapacity",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    // The type is not sold in that zone.
    "Unsupported",
];
/// Cpu quotas, which AWS counts separately for each group of instance families.
pub(super) const CPU_QUOTAS: &[&str] = &["MaxSpotInstanceCountExceeded", "VcpuLimitExceeded"];
const OTHER_QUOTAS: &[&str] = &[
    "InstanceLimitExceeded",
    "MaxIOPSLimitExceeded",
    "NetworkInterfaceLimitExceeded",
    "VolumeLimitExceeded",
    "VolumeModificationSizeLimitExceeded",
];
const THROTTLED: &[&str] = &[
    "EC2ThrottledException",
    "RequestLimitExceeded",
    "RequestResourceCountExceeded",
    "Throttling",
    "ThrottlingException",
];
pub(super) const BAD_CREDENTIALS: &[&str] = &[
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
pub(super) const NOT_PERMITTED: &[&str] =
    &["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];
/// Errors of the account or of a setting, which any instance type would meet.
const ACCOUNT: &[&str] = &[
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
    "Blocked",
    "InvalidGroup.NotFound",
    "InvalidKeyPair.NotFound",
    "InvalidSubnetID.NotFound",
    "OptInRequired",
    "PendingVerification",
    "VPCIdNotSpecified",
];
pub(super) const GONE: &[&str] = &["InvalidInstanceID.NotFound", "InvalidVolume.NotFound"];
pub(super) const CANNOT_ENLARGE_NOW: &[&str] =
    &["IncorrectModificationState", "VolumeModificationRateExceeded"];

/// A call that failed, with AWS's own code and message for the callers that tell cases apart.
#[derive(Debug)]
pub(super) struct Failure {
    /// Empty if AWS gave none.
    code: String,
    pub message: String,
    pub error: CloudError,
}

impl Failure {
    /// `action` is the call's name in an IAM policy, such as `ec2:RunInstances`.
    pub(super) fn of(action: &str, reply: &Reply) -> Self {
        let Detail { code, message } = Detail::of(reply);
        let error = match classify(action, &code, &message, reply) {
            // Throttling is a 503, so a retried one always has `may_have_acted` set.
            error @ CloudError::Throttled => error,
            error if reply.may_have_acted => {
                CloudError::OutcomeUnknown(format!("a try went unanswered, and then: {error}"))
            }
            error => error,
        };
        Self { code, message, error }
    }

    pub(super) fn is(&self, codes: &[&str]) -> bool {
        codes.contains(&self.code.as_str())
    }
}

impl From<CloudError> for Failure {
    fn from(error: CloudError) -> Self {
        Self { code: String::new(), message: error.to_string(), error }
    }
}

impl From<RestError> for Failure {
    fn from(error: RestError) -> Self {
        CloudError::from(error).into()
    }
}

impl From<Failure> for CloudError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// Turns a failure with one of these codes into `Ok(None)`.
pub(super) fn ignoring<T>(
    codes: &[&str],
    result: Result<T, Failure>,
) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.is(codes) => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn is_transient(reply: &Reply) -> bool {
    !reply.status.is_success() && {
        let Detail { code, message } = Detail::of(reply);
        let error = classify("", &code, &message, reply);
        matches!(error, CloudError::Throttled | CloudError::OutcomeUnknown(_))
    }
}

fn classify(action: &str, code: &str, message: &str, reply: &Reply) -> CloudError {
    let is = |codes: &[&str]| codes.contains(&code);
    let text = match code {
        "" => format!("{action}: HTTP {}", reply.status),
        _ => format!("{action}: {code}: {message}"),
    };
    match reply.status.as_u16() {
        _ if is(CAPACITY) => CloudError::Capacity(text),
        _ if is(CPU_QUOTAS) => CloudError::Quota { cpus: cpu_limit(message), message: text },
        _ if is(OTHER_QUOTAS) => CloudError::Quota { cpus: None, message: text },
        _ if is(THROTTLED) => CloudError::Throttled,
        _ if is(BAD_CREDENTIALS) || is(NOT_PERMITTED) || is(ACCOUNT) => CloudError::Denied(text),
        // A missing instance profile has no code of its own.
        _ if message.contains("iamInstanceProfile") => CloudError::Denied(text),
        _ if is(GONE) => CloudError::NotFound,
        _ if is(CANNOT_ENLARGE_NOW) => CloudError::Unsupported,
        429 => CloudError::Throttled,
        408 | 500.. => CloudError::OutcomeUnknown(text),
        401 | 403 => CloudError::Denied(text),
        // An error with no code comes from a proxy, and says nothing about the call itself.
        _ if code.is_empty() => CloudError::Denied(text),
        _ => CloudError::Invalid(text),
    }
}

fn cpu_limit(message: &str) -> Option<Millicores> {
    let (_, rest) = message.split_once("vCPU limit of ")?;
    rest.split(' ').next()?.parse().ok().map(Millicores::cpus)
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Detail {
    #[serde(alias = "__type")]
    code: String,
    #[serde(default, alias = "message")]
    message: String,
}

/// STS gives `Error`, and EC2 wraps that in `Errors`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    errors: Option<Box<Envelope>>,
    #[serde(default)]
    error: Vec<Detail>,
}

impl Detail {
    fn of(reply: &Reply) -> Self {
        let in_xml = || {
            let outer: Envelope = quick_xml::de::from_reader(&*reply.body).ok()?;
            outer.errors.map_or(outer.error, |inner| inner.error).into_iter().next()
        };
        // S3 has no envelope.
        let bare = || quick_xml::de::from_reader(&*reply.body).ok();
        let found = serde_json::from_slice(&reply.body).ok().or_else(in_xml).or_else(bare);
        let Self { code, message } = found.unwrap_or_default();
        // Later lines can quote the request, its session token included.
        let message = message.lines().next().unwrap_or_default();
        // The encoded authorization message is long, and differs each time.
        let message = message.split(" Encoded authorization").next().unwrap_or_default();
        let code = code.rsplit('#').next().unwrap_or_default();
        Self { code: code.to_owned(), message: message.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(status: u16, body: &str) -> Reply {
        let (status, headers) = (status.try_into().unwrap(), Default::default());
        Reply { status, headers, body: body.into(), may_have_acted: false }
    }

    fn ec2(status: u16, code: &str, message: &str) -> Reply {
        let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
        reply(status, &format!("<Response><Errors>{error}</Errors><RequestID/></Response>"))
    }

    fn error(reply: &Reply) -> CloudError {
        Failure::of("ec2:Act", reply).error
    }

    #[test]
    fn the_code_decides_and_not_the_status() {
        let full = ec2(500, "InsufficientInstanceCapacity", "None left");
        assert!(matches!(error(&full), CloudError::Capacity(_)) && !is_transient(&full));
        let busy = reply(400, r#"{"__type": "com.amazon#ThrottlingException", "message": "Slow"}"#);
        assert!(error(&busy) == CloudError::Throttled && is_transient(&busy));
        assert!(is_transient(&ec2(500, "InternalError", "")));
    }

    #[test]
    fn a_proxys_error_page_is_neither_invalid_nor_not_found() {
        assert!(matches!(error(&reply(404, "<html>No</html>")), CloudError::Denied(_)));
        assert!(matches!(error(&reply(502, "Bad gateway")), CloudError::OutcomeUnknown(_)));
    }

    #[test]
    fn a_refusal_after_a_lost_reply_leaves_the_outcome_unknown() {
        let refusal = Reply { may_have_acted: true, ..ec2(400, "InvalidParameterValue", "No") };
        assert!(matches!(error(&refusal), CloudError::OutcomeUnknown(_)));
    }

    #[test]
    fn messages_hold_no_token() {
        let quoted = ec2(403, "SignatureDoesNotMatch", "No match.\nx-amz-security-token:secret");
        let encoded =
            ec2(403, "UnauthorizedOperation", "No. Encoded authorization failure: secret");
        for reply in [quoted, encoded] {
            assert!(matches!(error(&reply), CloudError::Denied(text) if !text.contains("secret")));
        }
    }
}
