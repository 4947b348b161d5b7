apiVersion: v2
name: visits
description: A web server that counts its visits in a database.
version: 1.0.0
