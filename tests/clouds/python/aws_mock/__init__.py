"""EC2, STS, the Price List and the instance metadata service, validated with botocore's models and signer."""
