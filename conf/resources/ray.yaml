# Workers on a local Ray instance, or on the cluster at resources.address.
ray: true
