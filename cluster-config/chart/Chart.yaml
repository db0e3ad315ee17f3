apiVersion: v2
name: allot
description: A cluster of Allot coordinators, with mutual TLS
version: 0.1.0
