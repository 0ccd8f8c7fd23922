"""The settings that keep an S3 client on a local server."""


def aws_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "no-aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": "no-aws-credentials",
        "AWS_MAX_ATTEMPTS": "1",
    }
