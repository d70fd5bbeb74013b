namespace: ssmd
name: ssm
version: 0.1.0
readme: README.md
authors: [The ssmd authors]
description: Run tasks over pooled AWS Session Manager sessions, with no S3 bucket.
tags: [cloud, aws, connection]
repository: https://github.com/ssmd/ssmd
build_ignore: ["*.tar.gz", .mypy_cache, .ruff_cache]
