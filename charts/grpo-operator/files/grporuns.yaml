# Written by `make generate-cluster`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: grporuns.grpo.dev
spec:
  group: grpo.dev
  names:
    kind: GRPORun
    plural: grporuns
    singular: grporun
    shortNames:
    - grpo
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.inference.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.state
      priority: 0
    - name: Step
      type: integer
      jsonPath: .status.step
      priority: 0
    - name: Reward
      type: number
      jsonPath: .status.reward
      priority: 0
    - name: Tokens/s
      type: number
      jsonPath: .status.tokensPerSecond
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Restarts
      type: integer
      jsonPath: .status.restarts
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.reason
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              suspend:
                description: 'Saves a checkpoint and removes the pods, until it is false again. Default: false.'
                type: boolean
              backoffLimit:
                description: 'How many crashed roles are restarted before the run fails. The count starts again
                  with each new checkpoint. `grpo run` honours it too. Default: 3.'
                maximum: 2147483647
                minimum: 0
                type: integer
              activeDeadlineSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: Fails the run this long after its creation or last resume, waiting included.
              startupDeadlineSeconds:
                description: 'How long a pod on a node may take to start its container. If you set it, it also bounds
                  the time that a replica or the scorer may take to load its model, which otherwise goes on while
                  it makes progress. Default: 1800.'
                maximum: 86400
                minimum: 1
                type: integer
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: Deletes the run this long after it finishes, and with it the outputs, unless `storage`
                  keeps them.
              acceptChanges:
                maxLength: 256
                minLength: 1
                type: string
                description: Each new text here lets the run resume once although its experiment has changed. `--accept-changes`
                  sets it to the time. On a cluster it restarts all pods, even those of a finished run.
              storage:
                properties:
                  size:
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                    description: The size of the outputs' volume. Unset, `grpo submit` estimates it from the model's
                      config. Failing that, it follows from the parameter count in the model's name, such as `1.5B`,
                      and without one it is 100Gi.
                  className:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The storage class of every volume that the operator makes for the run.
                  existingClaim:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: A claim of your own for the outputs. The operator never changes or deletes it.
                  folder:
                    maxLength: 253
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                    type: string
                    description: The outputs' folder on the volume. Unset, the run's name. A checkpoint there is
                      resumed.
                  retain:
                    description: 'Whether the outputs'' volume outlives the run. A new run of the same name then
                      takes it over. Default: false.'
                    type: boolean
                  ledgerSize:
                    description: 'The size of the rollout API''s volume. Default: "5Gi".'
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                  modelCacheClaim:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: A ReadWriteMany claim of your own for hub downloads, which pods and runs then share.
                      Unset, the trainer caches on the outputs' volume and each inference replica on a volume of
                      its own.
                  modelCacheSize:
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                    description: The size of such a replica's volume. Unset, it is found in the same way as `size`.
                type: object
                x-kubernetes-validations:
                - fieldPath: .size
                  message: has no effect with existingClaim
                  rule: '!has(self.size) || !has(self.existingClaim)'
                description: The run's volumes.
              output:
                properties:
                  url:
                    maxLength: 2048
                    pattern: ^[a-z][a-z0-9+]*://\S+$
                    type: string
                    description: An fsspec folder, such as `s3://bucket/run`, that gets a complete run's outputs
                      except for its checkpoints. Credentials come from the trainer's environment.
                  mergedModel:
                    description: 'If false, a LoRA run writes only its adapter, and not the whole model with the
                      adapter merged in. Default: true.'
                    type: boolean
                type: object
                description: Which outputs are written, and where else they go.
              bundle:
                properties:
                  sha256:
                    description: The archive's checksum.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                required:
                - sha256
                type: object
                description: '`grpo submit` sets this when it uploads an archive of the files that do not fit in
                  `files`.'
              pods:
                properties:
                  all:
                    properties:
                      image:
                        maxLength: 1024
                        pattern: ^\S+$
                        type: string
                        description: Unset, the operator's GPU image for a pod with GPUs, and its CPU image for
                          the others.
                      imagePullPolicy:
                        enum:
                        - Always
                        - IfNotPresent
                        - Never
                        type: string
                        description: When the image is pulled, as in a Kubernetes container.
                      imagePullSecrets:
                        description: Secrets for a private registry.
                        items:
                          properties:
                            name:
                              description: An object in the run's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 16
                        type: array
                      resources:
                        properties:
                          requests:
                            description: What the scheduler reserves.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                          limits:
                            description: What the container may use. `/dev/shm` counts against its memory.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                        type: object
                        description: CPU, memory and devices. The GPUs of the trainer and of inference are added
                          to these. If they say nothing of memory, `grpo submit` adds a request for what it estimates.
                      gpuResource:
                        maxLength: 253
                        pattern: ^[a-z0-9.-]+/[A-Za-z0-9_.-]+$
                        type: string
                        description: What the cluster calls a GPU, such as `nvidia.com/mig-1g.10gb`. Unset, `nvidia.com/gpu`.
                      shmSize:
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                        description: The size of `/dev/shm`, in memory. Unset, 8Gi for each GPU, or 1Gi without
                          one.
                      nodeSelector:
                        description: Labels that the node must have.
                        maxProperties: 64
                        type: object
                        additionalProperties:
                          type: string
                      tolerations:
                        description: Taints that the node may have. A pod with GPUs tolerates the one named after
                          `gpuResource`. All pods but the rollout API leave an unreachable or not-ready node after
                          30 s, unless you tolerate that taint here.
                        items:
                          properties:
                            key:
                              type: string
                              description: The taint's key.
                            operator:
                              enum:
                              - Equal
                              - Exists
                              type: string
                              description: Whether the value has to match.
                            value:
                              type: string
                              description: The taint's value.
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                              description: The taint's effect.
                            tolerationSeconds:
                              type: integer
                              description: How long the pod stays after a `NoExecute` taint appears.
                          type: object
                        maxItems: 64
                        type: array
                      affinity:
                        type: object
                        description: The pod's affinity rules, as in a Kubernetes pod.
                        x-kubernetes-preserve-unknown-fields: true
                      env:
                        description: Variables, such as `HF_TOKEN` from a Secret.
                        items:
                          properties:
                            name:
                              description: The variable's name. Those that start with `GRPO_` are the operator's.
                              maxLength: 253
                              pattern: ^[A-Za-z_][A-Za-z0-9_.-]*$
                              type: string
                            value:
                              type: string
                              description: Its text.
                            valueFrom:
                              properties:
                                secretKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a Secret.
                                configMapKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a ConfigMap.
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of secretKeyRef, configMapKeyRef
                                rule: '[has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(present, present)'
                              description: Where its text is kept.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].exists_one(present, present)'
                          - fieldPath: .name
                            message: the operator sets those with GRPO_
                            rule: '!self.name.startsWith(''GRPO_'')'
                        maxItems: 128
                        type: array
                      envFrom:
                        description: Secrets and ConfigMaps that are read whole.
                        items:
                          properties:
                            secretRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A Secret, each key of which becomes a variable.
                            configMapRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, each key of which becomes a variable.
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of secretRef, configMapRef
                            rule: '[has(self.secretRef), has(self.configMapRef)].exists_one(present, present)'
                        maxItems: 16
                        type: array
                      volumes:
                        description: Volumes with your data, models or code.
                        items:
                          properties:
                            name:
                              description: What `volumeMounts` calls it.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  description: A PersistentVolumeClaim in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                readOnly:
                                  type: boolean
                                  description: Whether to attach it read-only.
                              required:
                              - claimName
                              type: object
                              description: A claim.
                            configMap:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, with a file for each key.
                            secret:
                              properties:
                                secretName:
                                  description: A Secret in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - secretName
                              type: object
                              description: A Secret, with a file for each key.
                            emptyDir:
                              properties:
                                medium:
                                  type: string
                                  description: Set it to `Memory` for a RAM disk. Unset, the node's disk is used.
                                  enum:
                                  - Memory
                                sizeLimit:
                                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                                  x-kubernetes-int-or-string: true
                                  description: The most that it may hold.
                              type: object
                              description: Scratch space that ends with the pod.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of persistentVolumeClaim, configMap, secret, emptyDir
                            rule: '[has(self.persistentVolumeClaim), has(self.configMap), has(self.secret), has(self.emptyDir)].exists_one(present,
                              present)'
                        maxItems: 32
                        type: array
                      volumeMounts:
                        description: Where those volumes are mounted in the container.
                        items:
                          properties:
                            name:
                              description: One of `volumes`.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            mountPath:
                              description: Where it appears. `/grpo`, `/tmp` and `/dev/shm` are taken.
                              maxLength: 1024
                              pattern: ^/
                              type: string
                            subPath:
                              maxLength: 1024
                              type: string
                              description: A folder or file within the volume.
                            readOnly:
                              type: boolean
                              description: Whether writing is refused.
                          required:
                          - name
                          - mountPath
                          type: object
                        maxItems: 32
                        type: array
                      serviceAccountName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A ServiceAccount, used for its pull secrets and cloud identity. Its Kubernetes
                          token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The pod's PriorityClass.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: How long the pod has to stop. Unset, 120 for the trainer, which writes a checkpoint,
                          and 10 for the others.
                      labels:
                        description: More labels for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        description: More annotations for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .labels
                      message: holds a reserved key
                      rule: '!has(self.labels) || !self.labels.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    - fieldPath: .annotations
                      message: holds a reserved key
                      rule: '!has(self.annotations) || !self.annotations.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    description: For every pod. A role's own settings add to its lists and mappings, and replace
                      its other values.
                  rollout:
                    properties:
                      image:
                        maxLength: 1024
                        pattern: ^\S+$
                        type: string
                        description: Unset, the operator's GPU image for a pod with GPUs, and its CPU image for
                          the others.
                      imagePullPolicy:
                        enum:
                        - Always
                        - IfNotPresent
                        - Never
                        type: string
                        description: When the image is pulled, as in a Kubernetes container.
                      imagePullSecrets:
                        description: Secrets for a private registry.
                        items:
                          properties:
                            name:
                              description: An object in the run's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 16
                        type: array
                      resources:
                        properties:
                          requests:
                            description: What the scheduler reserves.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                          limits:
                            description: What the container may use. `/dev/shm` counts against its memory.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                        type: object
                        description: CPU, memory and devices. The GPUs of the trainer and of inference are added
                          to these. If they say nothing of memory, `grpo submit` adds a request for what it estimates.
                      gpuResource:
                        maxLength: 253
                        pattern: ^[a-z0-9.-]+/[A-Za-z0-9_.-]+$
                        type: string
                        description: What the cluster calls a GPU, such as `nvidia.com/mig-1g.10gb`. Unset, `nvidia.com/gpu`.
                      shmSize:
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                        description: The size of `/dev/shm`, in memory. Unset, 8Gi for each GPU, or 1Gi without
                          one.
                      nodeSelector:
                        description: Labels that the node must have.
                        maxProperties: 64
                        type: object
                        additionalProperties:
                          type: string
                      tolerations:
                        description: Taints that the node may have. A pod with GPUs tolerates the one named after
                          `gpuResource`. All pods but the rollout API leave an unreachable or not-ready node after
                          30 s, unless you tolerate that taint here.
                        items:
                          properties:
                            key:
                              type: string
                              description: The taint's key.
                            operator:
                              enum:
                              - Equal
                              - Exists
                              type: string
                              description: Whether the value has to match.
                            value:
                              type: string
                              description: The taint's value.
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                              description: The taint's effect.
                            tolerationSeconds:
                              type: integer
                              description: How long the pod stays after a `NoExecute` taint appears.
                          type: object
                        maxItems: 64
                        type: array
                      affinity:
                        type: object
                        description: The pod's affinity rules, as in a Kubernetes pod.
                        x-kubernetes-preserve-unknown-fields: true
                      env:
                        description: Variables, such as `HF_TOKEN` from a Secret.
                        items:
                          properties:
                            name:
                              description: The variable's name. Those that start with `GRPO_` are the operator's.
                              maxLength: 253
                              pattern: ^[A-Za-z_][A-Za-z0-9_.-]*$
                              type: string
                            value:
                              type: string
                              description: Its text.
                            valueFrom:
                              properties:
                                secretKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a Secret.
                                configMapKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a ConfigMap.
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of secretKeyRef, configMapKeyRef
                                rule: '[has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(present, present)'
                              description: Where its text is kept.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].exists_one(present, present)'
                          - fieldPath: .name
                            message: the operator sets those with GRPO_
                            rule: '!self.name.startsWith(''GRPO_'')'
                        maxItems: 128
                        type: array
                      envFrom:
                        description: Secrets and ConfigMaps that are read whole.
                        items:
                          properties:
                            secretRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A Secret, each key of which becomes a variable.
                            configMapRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, each key of which becomes a variable.
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of secretRef, configMapRef
                            rule: '[has(self.secretRef), has(self.configMapRef)].exists_one(present, present)'
                        maxItems: 16
                        type: array
                      volumes:
                        description: Volumes with your data, models or code.
                        items:
                          properties:
                            name:
                              description: What `volumeMounts` calls it.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  description: A PersistentVolumeClaim in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                readOnly:
                                  type: boolean
                                  description: Whether to attach it read-only.
                              required:
                              - claimName
                              type: object
                              description: A claim.
                            configMap:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, with a file for each key.
                            secret:
                              properties:
                                secretName:
                                  description: A Secret in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - secretName
                              type: object
                              description: A Secret, with a file for each key.
                            emptyDir:
                              properties:
                                medium:
                                  type: string
                                  description: Set it to `Memory` for a RAM disk. Unset, the node's disk is used.
                                  enum:
                                  - Memory
                                sizeLimit:
                                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                                  x-kubernetes-int-or-string: true
                                  description: The most that it may hold.
                              type: object
                              description: Scratch space that ends with the pod.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of persistentVolumeClaim, configMap, secret, emptyDir
                            rule: '[has(self.persistentVolumeClaim), has(self.configMap), has(self.secret), has(self.emptyDir)].exists_one(present,
                              present)'
                        maxItems: 32
                        type: array
                      volumeMounts:
                        description: Where those volumes are mounted in the container.
                        items:
                          properties:
                            name:
                              description: One of `volumes`.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            mountPath:
                              description: Where it appears. `/grpo`, `/tmp` and `/dev/shm` are taken.
                              maxLength: 1024
                              pattern: ^/
                              type: string
                            subPath:
                              maxLength: 1024
                              type: string
                              description: A folder or file within the volume.
                            readOnly:
                              type: boolean
                              description: Whether writing is refused.
                          required:
                          - name
                          - mountPath
                          type: object
                        maxItems: 32
                        type: array
                      serviceAccountName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A ServiceAccount, used for its pull secrets and cloud identity. Its Kubernetes
                          token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The pod's PriorityClass.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: How long the pod has to stop. Unset, 120 for the trainer, which writes a checkpoint,
                          and 10 for the others.
                      labels:
                        description: More labels for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        description: More annotations for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .labels
                      message: holds a reserved key
                      rule: '!has(self.labels) || !self.labels.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    - fieldPath: .annotations
                      message: holds a reserved key
                      rule: '!has(self.annotations) || !self.annotations.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    description: For the rollout API.
                  env:
                    properties:
                      image:
                        maxLength: 1024
                        pattern: ^\S+$
                        type: string
                        description: Unset, the operator's GPU image for a pod with GPUs, and its CPU image for
                          the others.
                      imagePullPolicy:
                        enum:
                        - Always
                        - IfNotPresent
                        - Never
                        type: string
                        description: When the image is pulled, as in a Kubernetes container.
                      imagePullSecrets:
                        description: Secrets for a private registry.
                        items:
                          properties:
                            name:
                              description: An object in the run's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 16
                        type: array
                      resources:
                        properties:
                          requests:
                            description: What the scheduler reserves.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                          limits:
                            description: What the container may use. `/dev/shm` counts against its memory.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                        type: object
                        description: CPU, memory and devices. The GPUs of the trainer and of inference are added
                          to these. If they say nothing of memory, `grpo submit` adds a request for what it estimates.
                      gpuResource:
                        maxLength: 253
                        pattern: ^[a-z0-9.-]+/[A-Za-z0-9_.-]+$
                        type: string
                        description: What the cluster calls a GPU, such as `nvidia.com/mig-1g.10gb`. Unset, `nvidia.com/gpu`.
                      shmSize:
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                        description: The size of `/dev/shm`, in memory. Unset, 8Gi for each GPU, or 1Gi without
                          one.
                      nodeSelector:
                        description: Labels that the node must have.
                        maxProperties: 64
                        type: object
                        additionalProperties:
                          type: string
                      tolerations:
                        description: Taints that the node may have. A pod with GPUs tolerates the one named after
                          `gpuResource`. All pods but the rollout API leave an unreachable or not-ready node after
                          30 s, unless you tolerate that taint here.
                        items:
                          properties:
                            key:
                              type: string
                              description: The taint's key.
                            operator:
                              enum:
                              - Equal
                              - Exists
                              type: string
                              description: Whether the value has to match.
                            value:
                              type: string
                              description: The taint's value.
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                              description: The taint's effect.
                            tolerationSeconds:
                              type: integer
                              description: How long the pod stays after a `NoExecute` taint appears.
                          type: object
                        maxItems: 64
                        type: array
                      affinity:
                        type: object
                        description: The pod's affinity rules, as in a Kubernetes pod.
                        x-kubernetes-preserve-unknown-fields: true
                      env:
                        description: Variables, such as `HF_TOKEN` from a Secret.
                        items:
                          properties:
                            name:
                              description: The variable's name. Those that start with `GRPO_` are the operator's.
                              maxLength: 253
                              pattern: ^[A-Za-z_][A-Za-z0-9_.-]*$
                              type: string
                            value:
                              type: string
                              description: Its text.
                            valueFrom:
                              properties:
                                secretKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a Secret.
                                configMapKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a ConfigMap.
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of secretKeyRef, configMapKeyRef
                                rule: '[has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(present, present)'
                              description: Where its text is kept.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].exists_one(present, present)'
                          - fieldPath: .name
                            message: the operator sets those with GRPO_
                            rule: '!self.name.startsWith(''GRPO_'')'
                        maxItems: 128
                        type: array
                      envFrom:
                        description: Secrets and ConfigMaps that are read whole.
                        items:
                          properties:
                            secretRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A Secret, each key of which becomes a variable.
                            configMapRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, each key of which becomes a variable.
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of secretRef, configMapRef
                            rule: '[has(self.secretRef), has(self.configMapRef)].exists_one(present, present)'
                        maxItems: 16
                        type: array
                      volumes:
                        description: Volumes with your data, models or code.
                        items:
                          properties:
                            name:
                              description: What `volumeMounts` calls it.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  description: A PersistentVolumeClaim in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                readOnly:
                                  type: boolean
                                  description: Whether to attach it read-only.
                              required:
                              - claimName
                              type: object
                              description: A claim.
                            configMap:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, with a file for each key.
                            secret:
                              properties:
                                secretName:
                                  description: A Secret in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - secretName
                              type: object
                              description: A Secret, with a file for each key.
                            emptyDir:
                              properties:
                                medium:
                                  type: string
                                  description: Set it to `Memory` for a RAM disk. Unset, the node's disk is used.
                                  enum:
                                  - Memory
                                sizeLimit:
                                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                                  x-kubernetes-int-or-string: true
                                  description: The most that it may hold.
                              type: object
                              description: Scratch space that ends with the pod.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of persistentVolumeClaim, configMap, secret, emptyDir
                            rule: '[has(self.persistentVolumeClaim), has(self.configMap), has(self.secret), has(self.emptyDir)].exists_one(present,
                              present)'
                        maxItems: 32
                        type: array
                      volumeMounts:
                        description: Where those volumes are mounted in the container.
                        items:
                          properties:
                            name:
                              description: One of `volumes`.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            mountPath:
                              description: Where it appears. `/grpo`, `/tmp` and `/dev/shm` are taken.
                              maxLength: 1024
                              pattern: ^/
                              type: string
                            subPath:
                              maxLength: 1024
                              type: string
                              description: A folder or file within the volume.
                            readOnly:
                              type: boolean
                              description: Whether writing is refused.
                          required:
                          - name
                          - mountPath
                          type: object
                        maxItems: 32
                        type: array
                      serviceAccountName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A ServiceAccount, used for its pull secrets and cloud identity. Its Kubernetes
                          token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The pod's PriorityClass.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: How long the pod has to stop. Unset, 120 for the trainer, which writes a checkpoint,
                          and 10 for the others.
                      labels:
                        description: More labels for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        description: More annotations for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .labels
                      message: holds a reserved key
                      rule: '!has(self.labels) || !self.labels.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    - fieldPath: .annotations
                      message: holds a reserved key
                      rule: '!has(self.annotations) || !self.annotations.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    description: For env workers, which read the data and run the rewards.
                  inference:
                    properties:
                      image:
                        maxLength: 1024
                        pattern: ^\S+$
                        type: string
                        description: Unset, the operator's GPU image for a pod with GPUs, and its CPU image for
                          the others.
                      imagePullPolicy:
                        enum:
                        - Always
                        - IfNotPresent
                        - Never
                        type: string
                        description: When the image is pulled, as in a Kubernetes container.
                      imagePullSecrets:
                        description: Secrets for a private registry.
                        items:
                          properties:
                            name:
                              description: An object in the run's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 16
                        type: array
                      resources:
                        properties:
                          requests:
                            description: What the scheduler reserves.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                          limits:
                            description: What the container may use. `/dev/shm` counts against its memory.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                        type: object
                        description: CPU, memory and devices. The GPUs of the trainer and of inference are added
                          to these. If they say nothing of memory, `grpo submit` adds a request for what it estimates.
                      gpuResource:
                        maxLength: 253
                        pattern: ^[a-z0-9.-]+/[A-Za-z0-9_.-]+$
                        type: string
                        description: What the cluster calls a GPU, such as `nvidia.com/mig-1g.10gb`. Unset, `nvidia.com/gpu`.
                      shmSize:
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                        description: The size of `/dev/shm`, in memory. Unset, 8Gi for each GPU, or 1Gi without
                          one.
                      nodeSelector:
                        description: Labels that the node must have.
                        maxProperties: 64
                        type: object
                        additionalProperties:
                          type: string
                      tolerations:
                        description: Taints that the node may have. A pod with GPUs tolerates the one named after
                          `gpuResource`. All pods but the rollout API leave an unreachable or not-ready node after
                          30 s, unless you tolerate that taint here.
                        items:
                          properties:
                            key:
                              type: string
                              description: The taint's key.
                            operator:
                              enum:
                              - Equal
                              - Exists
                              type: string
                              description: Whether the value has to match.
                            value:
                              type: string
                              description: The taint's value.
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                              description: The taint's effect.
                            tolerationSeconds:
                              type: integer
                              description: How long the pod stays after a `NoExecute` taint appears.
                          type: object
                        maxItems: 64
                        type: array
                      affinity:
                        type: object
                        description: The pod's affinity rules, as in a Kubernetes pod.
                        x-kubernetes-preserve-unknown-fields: true
                      env:
                        description: Variables, such as `HF_TOKEN` from a Secret.
                        items:
                          properties:
                            name:
                              description: The variable's name. Those that start with `GRPO_` are the operator's.
                              maxLength: 253
                              pattern: ^[A-Za-z_][A-Za-z0-9_.-]*$
                              type: string
                            value:
                              type: string
                              description: Its text.
                            valueFrom:
                              properties:
                                secretKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a Secret.
                                configMapKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a ConfigMap.
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of secretKeyRef, configMapKeyRef
                                rule: '[has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(present, present)'
                              description: Where its text is kept.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].exists_one(present, present)'
                          - fieldPath: .name
                            message: the operator sets those with GRPO_
                            rule: '!self.name.startsWith(''GRPO_'')'
                        maxItems: 128
                        type: array
                      envFrom:
                        description: Secrets and ConfigMaps that are read whole.
                        items:
                          properties:
                            secretRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A Secret, each key of which becomes a variable.
                            configMapRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, each key of which becomes a variable.
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of secretRef, configMapRef
                            rule: '[has(self.secretRef), has(self.configMapRef)].exists_one(present, present)'
                        maxItems: 16
                        type: array
                      volumes:
                        description: Volumes with your data, models or code.
                        items:
                          properties:
                            name:
                              description: What `volumeMounts` calls it.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  description: A PersistentVolumeClaim in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                readOnly:
                                  type: boolean
                                  description: Whether to attach it read-only.
                              required:
                              - claimName
                              type: object
                              description: A claim.
                            configMap:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, with a file for each key.
                            secret:
                              properties:
                                secretName:
                                  description: A Secret in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - secretName
                              type: object
                              description: A Secret, with a file for each key.
                            emptyDir:
                              properties:
                                medium:
                                  type: string
                                  description: Set it to `Memory` for a RAM disk. Unset, the node's disk is used.
                                  enum:
                                  - Memory
                                sizeLimit:
                                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                                  x-kubernetes-int-or-string: true
                                  description: The most that it may hold.
                              type: object
                              description: Scratch space that ends with the pod.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of persistentVolumeClaim, configMap, secret, emptyDir
                            rule: '[has(self.persistentVolumeClaim), has(self.configMap), has(self.secret), has(self.emptyDir)].exists_one(present,
                              present)'
                        maxItems: 32
                        type: array
                      volumeMounts:
                        description: Where those volumes are mounted in the container.
                        items:
                          properties:
                            name:
                              description: One of `volumes`.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            mountPath:
                              description: Where it appears. `/grpo`, `/tmp` and `/dev/shm` are taken.
                              maxLength: 1024
                              pattern: ^/
                              type: string
                            subPath:
                              maxLength: 1024
                              type: string
                              description: A folder or file within the volume.
                            readOnly:
                              type: boolean
                              description: Whether writing is refused.
                          required:
                          - name
                          - mountPath
                          type: object
                        maxItems: 32
                        type: array
                      serviceAccountName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A ServiceAccount, used for its pull secrets and cloud identity. Its Kubernetes
                          token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The pod's PriorityClass.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: How long the pod has to stop. Unset, 120 for the trainer, which writes a checkpoint,
                          and 10 for the others.
                      labels:
                        description: More labels for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        description: More annotations for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .labels
                      message: holds a reserved key
                      rule: '!has(self.labels) || !self.labels.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    - fieldPath: .annotations
                      message: holds a reserved key
                      rule: '!has(self.annotations) || !self.annotations.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    description: For inference replicas. One that shares the trainer's GPU lives in the trainer's
                      pod instead.
                  scorer:
                    properties:
                      image:
                        maxLength: 1024
                        pattern: ^\S+$
                        type: string
                        description: Unset, the operator's GPU image for a pod with GPUs, and its CPU image for
                          the others.
                      imagePullPolicy:
                        enum:
                        - Always
                        - IfNotPresent
                        - Never
                        type: string
                        description: When the image is pulled, as in a Kubernetes container.
                      imagePullSecrets:
                        description: Secrets for a private registry.
                        items:
                          properties:
                            name:
                              description: An object in the run's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 16
                        type: array
                      resources:
                        properties:
                          requests:
                            description: What the scheduler reserves.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                          limits:
                            description: What the container may use. `/dev/shm` counts against its memory.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                        type: object
                        description: CPU, memory and devices. The GPUs of the trainer and of inference are added
                          to these. If they say nothing of memory, `grpo submit` adds a request for what it estimates.
                      gpuResource:
                        maxLength: 253
                        pattern: ^[a-z0-9.-]+/[A-Za-z0-9_.-]+$
                        type: string
                        description: What the cluster calls a GPU, such as `nvidia.com/mig-1g.10gb`. Unset, `nvidia.com/gpu`.
                      shmSize:
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                        description: The size of `/dev/shm`, in memory. Unset, 8Gi for each GPU, or 1Gi without
                          one.
                      nodeSelector:
                        description: Labels that the node must have.
                        maxProperties: 64
                        type: object
                        additionalProperties:
                          type: string
                      tolerations:
                        description: Taints that the node may have. A pod with GPUs tolerates the one named after
                          `gpuResource`. All pods but the rollout API leave an unreachable or not-ready node after
                          30 s, unless you tolerate that taint here.
                        items:
                          properties:
                            key:
                              type: string
                              description: The taint's key.
                            operator:
                              enum:
                              - Equal
                              - Exists
                              type: string
                              description: Whether the value has to match.
                            value:
                              type: string
                              description: The taint's value.
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                              description: The taint's effect.
                            tolerationSeconds:
                              type: integer
                              description: How long the pod stays after a `NoExecute` taint appears.
                          type: object
                        maxItems: 64
                        type: array
                      affinity:
                        type: object
                        description: The pod's affinity rules, as in a Kubernetes pod.
                        x-kubernetes-preserve-unknown-fields: true
                      env:
                        description: Variables, such as `HF_TOKEN` from a Secret.
                        items:
                          properties:
                            name:
                              description: The variable's name. Those that start with `GRPO_` are the operator's.
                              maxLength: 253
                              pattern: ^[A-Za-z_][A-Za-z0-9_.-]*$
                              type: string
                            value:
                              type: string
                              description: Its text.
                            valueFrom:
                              properties:
                                secretKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a Secret.
                                configMapKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a ConfigMap.
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of secretKeyRef, configMapKeyRef
                                rule: '[has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(present, present)'
                              description: Where its text is kept.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].exists_one(present, present)'
                          - fieldPath: .name
                            message: the operator sets those with GRPO_
                            rule: '!self.name.startsWith(''GRPO_'')'
                        maxItems: 128
                        type: array
                      envFrom:
                        description: Secrets and ConfigMaps that are read whole.
                        items:
                          properties:
                            secretRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A Secret, each key of which becomes a variable.
                            configMapRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, each key of which becomes a variable.
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of secretRef, configMapRef
                            rule: '[has(self.secretRef), has(self.configMapRef)].exists_one(present, present)'
                        maxItems: 16
                        type: array
                      volumes:
                        description: Volumes with your data, models or code.
                        items:
                          properties:
                            name:
                              description: What `volumeMounts` calls it.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  description: A PersistentVolumeClaim in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                readOnly:
                                  type: boolean
                                  description: Whether to attach it read-only.
                              required:
                              - claimName
                              type: object
                              description: A claim.
                            configMap:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, with a file for each key.
                            secret:
                              properties:
                                secretName:
                                  description: A Secret in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - secretName
                              type: object
                              description: A Secret, with a file for each key.
                            emptyDir:
                              properties:
                                medium:
                                  type: string
                                  description: Set it to `Memory` for a RAM disk. Unset, the node's disk is used.
                                  enum:
                                  - Memory
                                sizeLimit:
                                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                                  x-kubernetes-int-or-string: true
                                  description: The most that it may hold.
                              type: object
                              description: Scratch space that ends with the pod.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of persistentVolumeClaim, configMap, secret, emptyDir
                            rule: '[has(self.persistentVolumeClaim), has(self.configMap), has(self.secret), has(self.emptyDir)].exists_one(present,
                              present)'
                        maxItems: 32
                        type: array
                      volumeMounts:
                        description: Where those volumes are mounted in the container.
                        items:
                          properties:
                            name:
                              description: One of `volumes`.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            mountPath:
                              description: Where it appears. `/grpo`, `/tmp` and `/dev/shm` are taken.
                              maxLength: 1024
                              pattern: ^/
                              type: string
                            subPath:
                              maxLength: 1024
                              type: string
                              description: A folder or file within the volume.
                            readOnly:
                              type: boolean
                              description: Whether writing is refused.
                          required:
                          - name
                          - mountPath
                          type: object
                        maxItems: 32
                        type: array
                      serviceAccountName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A ServiceAccount, used for its pull secrets and cloud identity. Its Kubernetes
                          token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The pod's PriorityClass.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: How long the pod has to stop. Unset, 120 for the trainer, which writes a checkpoint,
                          and 10 for the others.
                      labels:
                        description: More labels for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        description: More annotations for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .labels
                      message: holds a reserved key
                      rule: '!has(self.labels) || !self.labels.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    - fieldPath: .annotations
                      message: holds a reserved key
                      rule: '!has(self.annotations) || !self.annotations.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    description: For the scorer, unless it shares the trainer's GPU.
                  trainer:
                    properties:
                      image:
                        maxLength: 1024
                        pattern: ^\S+$
                        type: string
                        description: Unset, the operator's GPU image for a pod with GPUs, and its CPU image for
                          the others.
                      imagePullPolicy:
                        enum:
                        - Always
                        - IfNotPresent
                        - Never
                        type: string
                        description: When the image is pulled, as in a Kubernetes container.
                      imagePullSecrets:
                        description: Secrets for a private registry.
                        items:
                          properties:
                            name:
                              description: An object in the run's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 16
                        type: array
                      resources:
                        properties:
                          requests:
                            description: What the scheduler reserves.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                          limits:
                            description: What the container may use. `/dev/shm` counts against its memory.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                        type: object
                        description: CPU, memory and devices. The GPUs of the trainer and of inference are added
                          to these. If they say nothing of memory, `grpo submit` adds a request for what it estimates.
                      gpuResource:
                        maxLength: 253
                        pattern: ^[a-z0-9.-]+/[A-Za-z0-9_.-]+$
                        type: string
                        description: What the cluster calls a GPU, such as `nvidia.com/mig-1g.10gb`. Unset, `nvidia.com/gpu`.
                      shmSize:
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                        description: The size of `/dev/shm`, in memory. Unset, 8Gi for each GPU, or 1Gi without
                          one.
                      nodeSelector:
                        description: Labels that the node must have.
                        maxProperties: 64
                        type: object
                        additionalProperties:
                          type: string
                      tolerations:
                        description: Taints that the node may have. A pod with GPUs tolerates the one named after
                          `gpuResource`. All pods but the rollout API leave an unreachable or not-ready node after
                          30 s, unless you tolerate that taint here.
                        items:
                          properties:
                            key:
                              type: string
                              description: The taint's key.
                            operator:
                              enum:
                              - Equal
                              - Exists
                              type: string
                              description: Whether the value has to match.
                            value:
                              type: string
                              description: The taint's value.
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                              description: The taint's effect.
                            tolerationSeconds:
                              type: integer
                              description: How long the pod stays after a `NoExecute` taint appears.
                          type: object
                        maxItems: 64
                        type: array
                      affinity:
                        type: object
                        description: The pod's affinity rules, as in a Kubernetes pod.
                        x-kubernetes-preserve-unknown-fields: true
                      env:
                        description: Variables, such as `HF_TOKEN` from a Secret.
                        items:
                          properties:
                            name:
                              description: The variable's name. Those that start with `GRPO_` are the operator's.
                              maxLength: 253
                              pattern: ^[A-Za-z_][A-Za-z0-9_.-]*$
                              type: string
                            value:
                              type: string
                              description: Its text.
                            valueFrom:
                              properties:
                                secretKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a Secret.
                                configMapKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a ConfigMap.
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of secretKeyRef, configMapKeyRef
                                rule: '[has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(present, present)'
                              description: Where its text is kept.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].exists_one(present, present)'
                          - fieldPath: .name
                            message: the operator sets those with GRPO_
                            rule: '!self.name.startsWith(''GRPO_'')'
                        maxItems: 128
                        type: array
                      envFrom:
                        description: Secrets and ConfigMaps that are read whole.
                        items:
                          properties:
                            secretRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A Secret, each key of which becomes a variable.
                            configMapRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, each key of which becomes a variable.
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of secretRef, configMapRef
                            rule: '[has(self.secretRef), has(self.configMapRef)].exists_one(present, present)'
                        maxItems: 16
                        type: array
                      volumes:
                        description: Volumes with your data, models or code.
                        items:
                          properties:
                            name:
                              description: What `volumeMounts` calls it.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  description: A PersistentVolumeClaim in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                readOnly:
                                  type: boolean
                                  description: Whether to attach it read-only.
                              required:
                              - claimName
                              type: object
                              description: A claim.
                            configMap:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, with a file for each key.
                            secret:
                              properties:
                                secretName:
                                  description: A Secret in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - secretName
                              type: object
                              description: A Secret, with a file for each key.
                            emptyDir:
                              properties:
                                medium:
                                  type: string
                                  description: Set it to `Memory` for a RAM disk. Unset, the node's disk is used.
                                  enum:
                                  - Memory
                                sizeLimit:
                                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                                  x-kubernetes-int-or-string: true
                                  description: The most that it may hold.
                              type: object
                              description: Scratch space that ends with the pod.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of persistentVolumeClaim, configMap, secret, emptyDir
                            rule: '[has(self.persistentVolumeClaim), has(self.configMap), has(self.secret), has(self.emptyDir)].exists_one(present,
                              present)'
                        maxItems: 32
                        type: array
                      volumeMounts:
                        description: Where those volumes are mounted in the container.
                        items:
                          properties:
                            name:
                              description: One of `volumes`.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            mountPath:
                              description: Where it appears. `/grpo`, `/tmp` and `/dev/shm` are taken.
                              maxLength: 1024
                              pattern: ^/
                              type: string
                            subPath:
                              maxLength: 1024
                              type: string
                              description: A folder or file within the volume.
                            readOnly:
                              type: boolean
                              description: Whether writing is refused.
                          required:
                          - name
                          - mountPath
                          type: object
                        maxItems: 32
                        type: array
                      serviceAccountName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A ServiceAccount, used for its pull secrets and cloud identity. Its Kubernetes
                          token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The pod's PriorityClass.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: How long the pod has to stop. Unset, 120 for the trainer, which writes a checkpoint,
                          and 10 for the others.
                      labels:
                        description: More labels for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        description: More annotations for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .labels
                      message: holds a reserved key
                      rule: '!has(self.labels) || !self.labels.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    - fieldPath: .annotations
                      message: holds a reserved key
                      rule: '!has(self.annotations) || !self.annotations.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    description: For the trainer, and for the evaluator that takes its place in `grpo eval`.
                  sandbox:
                    properties:
                      image:
                        maxLength: 1024
                        pattern: ^\S+$
                        type: string
                        description: Unset, the operator's GPU image for a pod with GPUs, and its CPU image for
                          the others.
                      imagePullPolicy:
                        enum:
                        - Always
                        - IfNotPresent
                        - Never
                        type: string
                        description: When the image is pulled, as in a Kubernetes container.
                      imagePullSecrets:
                        description: Secrets for a private registry.
                        items:
                          properties:
                            name:
                              description: An object in the run's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 16
                        type: array
                      resources:
                        properties:
                          requests:
                            description: What the scheduler reserves.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                          limits:
                            description: What the container may use. `/dev/shm` counts against its memory.
                            maxProperties: 16
                            type: object
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                        type: object
                        description: CPU, memory and devices. The GPUs of the trainer and of inference are added
                          to these. If they say nothing of memory, `grpo submit` adds a request for what it estimates.
                      gpuResource:
                        maxLength: 253
                        pattern: ^[a-z0-9.-]+/[A-Za-z0-9_.-]+$
                        type: string
                        description: What the cluster calls a GPU, such as `nvidia.com/mig-1g.10gb`. Unset, `nvidia.com/gpu`.
                      shmSize:
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                        description: The size of `/dev/shm`, in memory. Unset, 8Gi for each GPU, or 1Gi without
                          one.
                      nodeSelector:
                        description: Labels that the node must have.
                        maxProperties: 64
                        type: object
                        additionalProperties:
                          type: string
                      tolerations:
                        description: Taints that the node may have. A pod with GPUs tolerates the one named after
                          `gpuResource`. All pods but the rollout API leave an unreachable or not-ready node after
                          30 s, unless you tolerate that taint here.
                        items:
                          properties:
                            key:
                              type: string
                              description: The taint's key.
                            operator:
                              enum:
                              - Equal
                              - Exists
                              type: string
                              description: Whether the value has to match.
                            value:
                              type: string
                              description: The taint's value.
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                              description: The taint's effect.
                            tolerationSeconds:
                              type: integer
                              description: How long the pod stays after a `NoExecute` taint appears.
                          type: object
                        maxItems: 64
                        type: array
                      affinity:
                        type: object
                        description: The pod's affinity rules, as in a Kubernetes pod.
                        x-kubernetes-preserve-unknown-fields: true
                      env:
                        description: Variables, such as `HF_TOKEN` from a Secret.
                        items:
                          properties:
                            name:
                              description: The variable's name. Those that start with `GRPO_` are the operator's.
                              maxLength: 253
                              pattern: ^[A-Za-z_][A-Za-z0-9_.-]*$
                              type: string
                            value:
                              type: string
                              description: Its text.
                            valueFrom:
                              properties:
                                secretKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a Secret.
                                configMapKeyRef:
                                  properties:
                                    name:
                                      description: An object in the run's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                    key:
                                      description: One of its keys.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    optional:
                                      type: boolean
                                      description: Whether the pod may start without it.
                                  required:
                                  - name
                                  - key
                                  type: object
                                  description: A key of a ConfigMap.
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of secretKeyRef, configMapKeyRef
                                rule: '[has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(present, present)'
                              description: Where its text is kept.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].exists_one(present, present)'
                          - fieldPath: .name
                            message: the operator sets those with GRPO_
                            rule: '!self.name.startsWith(''GRPO_'')'
                        maxItems: 128
                        type: array
                      envFrom:
                        description: Secrets and ConfigMaps that are read whole.
                        items:
                          properties:
                            secretRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A Secret, each key of which becomes a variable.
                            configMapRef:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, each key of which becomes a variable.
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of secretRef, configMapRef
                            rule: '[has(self.secretRef), has(self.configMapRef)].exists_one(present, present)'
                        maxItems: 16
                        type: array
                      volumes:
                        description: Volumes with your data, models or code.
                        items:
                          properties:
                            name:
                              description: What `volumeMounts` calls it.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  description: A PersistentVolumeClaim in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                readOnly:
                                  type: boolean
                                  description: Whether to attach it read-only.
                              required:
                              - claimName
                              type: object
                              description: A claim.
                            configMap:
                              properties:
                                name:
                                  description: An object in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A ConfigMap, with a file for each key.
                            secret:
                              properties:
                                secretName:
                                  description: A Secret in the run's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - secretName
                              type: object
                              description: A Secret, with a file for each key.
                            emptyDir:
                              properties:
                                medium:
                                  type: string
                                  description: Set it to `Memory` for a RAM disk. Unset, the node's disk is used.
                                  enum:
                                  - Memory
                                sizeLimit:
                                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                                  x-kubernetes-int-or-string: true
                                  description: The most that it may hold.
                              type: object
                              description: Scratch space that ends with the pod.
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of persistentVolumeClaim, configMap, secret, emptyDir
                            rule: '[has(self.persistentVolumeClaim), has(self.configMap), has(self.secret), has(self.emptyDir)].exists_one(present,
                              present)'
                        maxItems: 32
                        type: array
                      volumeMounts:
                        description: Where those volumes are mounted in the container.
                        items:
                          properties:
                            name:
                              description: One of `volumes`.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            mountPath:
                              description: Where it appears. `/grpo`, `/tmp` and `/dev/shm` are taken.
                              maxLength: 1024
                              pattern: ^/
                              type: string
                            subPath:
                              maxLength: 1024
                              type: string
                              description: A folder or file within the volume.
                            readOnly:
                              type: boolean
                              description: Whether writing is refused.
                          required:
                          - name
                          - mountPath
                          type: object
                        maxItems: 32
                        type: array
                      serviceAccountName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A ServiceAccount, used for its pull secrets and cloud identity. Its Kubernetes
                          token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The pod's PriorityClass.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: How long the pod has to stop. Unset, 120 for the trainer, which writes a checkpoint,
                          and 10 for the others.
                      labels:
                        description: More labels for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        description: More annotations for the pod.
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .labels
                      message: holds a reserved key
                      rule: '!has(self.labels) || !self.labels.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    - fieldPath: .annotations
                      message: holds a reserved key
                      rule: '!has(self.annotations) || !self.annotations.exists(key, key.matches(''^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/''))'
                    description: For the pods that run code which the model wrote. They get no variables, volumes
                      or service account, not even those of `all`.
                type: object
                x-kubernetes-validations:
                - fieldPath: .sandbox.env
                  message: would be open to code that the model wrote
                  rule: '!has(self.sandbox) || !has(self.sandbox.env)'
                - fieldPath: .sandbox.envFrom
                  message: would be open to code that the model wrote
                  rule: '!has(self.sandbox) || !has(self.sandbox.envFrom)'
                - fieldPath: .sandbox.volumes
                  message: would be open to code that the model wrote
                  rule: '!has(self.sandbox) || !has(self.sandbox.volumes)'
                - fieldPath: .sandbox.volumeMounts
                  message: would be open to code that the model wrote
                  rule: '!has(self.sandbox) || !has(self.sandbox.volumeMounts)'
                - fieldPath: .sandbox.serviceAccountName
                  message: would be open to code that the model wrote
                  rule: '!has(self.sandbox) || !has(self.sandbox.serviceAccountName)'
                - fieldPath: .sandbox.shmSize
                  message: would be open to code that the model wrote
                  rule: '!has(self.sandbox) || !has(self.sandbox.shmSize)'
                description: Images, resources, placement, variables and volumes, for each role.
              queueName:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: A Kueue LocalQueue, which admits the run's pods together.
              model:
                properties:
                  name:
                    description: A name on the Hugging Face hub, or a folder.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  revision:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: A branch, tag or commit on the hub. A run stays on the commit that it started with.
                  dtype:
                    description: 'The dtype that the trainer and the samplers compute in. `auto` is `bfloat16` on
                      a GPU and `float32` without one. Default: "auto".'
                    enum:
                    - auto
                    - bfloat16
                    - float32
                    type: string
                required:
                - name
                type: object
                description: The model to train.
              environments:
                description: The tasks to train on. A batch takes prompts from each in proportion to its weight.
                items:
                  properties:
                    name:
                      description: Names the environment in the outputs.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*$
                      type: string
                    weight:
                      description: 'Its share of the prompts, relative to the others. Default: 1.0.'
                      exclusiveMinimum: true
                      maximum: 1000000000000.0
                      type: number
                      minimum: 0
                    dataset:
                      oneOf:
                      - required:
                        - path
                      - required:
                        - function
                      properties:
                        path:
                          x-kubernetes-preserve-unknown-fields: true
                          description: A JSONL, JSON, CSV, Parquet or Arrow file, a glob or a folder (in `files`,
                            on disk or at a URL such as `s3://`), a list of those, or a name on the Hugging Face
                            hub. Files may be compressed as `.gz`, `.zst` or `.bz2`. `grpo run` resolves a relative
                            path against the spec's folder.
                        function:
                          maxLength: 1024
                          pattern: ^.+:[A-Za-z_][A-Za-z0-9_]*$
                          type: string
                          description: A function that yields the rows as dicts, in place of a `path`. It must give
                            the same rows each time.
                        args:
                          type: object
                          description: The arguments for that function.
                          x-kubernetes-preserve-unknown-fields: true
                        format:
                          enum:
                          - json
                          - csv
                          - parquet
                          - arrow
                          type: string
                          description: The files' format, if their names do not show it. `json` covers JSONL. In
                            a folder, other formats are skipped.
                        config:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The configuration of a hub dataset or a folder.
                        split:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The split to read, such as `test` or `train[:90%]`. Unset, it is `train`,
                            or `test` for held-out rows.
                        revision:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: A hub dataset's branch, tag or commit. A run stays on the commit that it
                            started with.
                        limit:
                          minimum: 1
                          type: integer
                          description: Only this many rows are read, from the start.
                        promptField:
                          description: 'The column that holds the prompt: a string, or chat messages. A dot selects
                            a nested column. If there is no column named `prompt`, the default falls back to `messages`
                            and then `conversations`. Default: "prompt".'
                          maxLength: 256
                          minLength: 1
                          type: string
                        answerField:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The column that rewards get as `solution`. Unset, it is `solution`, `answer`
                            or `reward_model.ground_truth`, if there is one.
                        toolsField:
                          maxLength: 256
                          type: string
                          description: The column that holds each row's tool schemas. Unset, it is `tools` if that
                            column holds schemas. Set it to `""` to show the model no tools from the dataset.
                        imageField:
                          maxLength: 256
                          type: string
                          description: The column that holds each row's image or images. Unset, it is `image` or
                            `images` if the model has a vision tower and that column holds images. Set it to `""`
                            to take no images from a column.
                        lastAssistant:
                          enum:
                          - answer
                          - prefill
                          type: string
                          description: 'What an assistant message at the end of a prompt is: the row''s `answer`,
                            which the model never sees, or a `prefill` that the model continues. Unset, such a prompt
                            is refused.'
                        passRate:
                          properties:
                            file:
                              description: The `pass_rates.jsonl` that `grpo eval` wrote for these rows.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            min:
                              description: 'The lowest pass rate that is kept. Default: 0.0.'
                              maximum: 1
                              minimum: 0
                              type: number
                            max:
                              description: 'The highest pass rate that is kept. Default: 1.0.'
                              maximum: 1
                              minimum: 0
                              type: number
                          required:
                          - file
                          type: object
                          description: Keeps only the rows whose pass rate is within a range. An evaluation of the
                            training rows ignores it.
                      type: object
                      description: The rows to train on. Required, unless `environmentFactory`, `verifiers` or `atropos`
                        is set.
                    evalDataset:
                      oneOf:
                      - required:
                        - path
                      - required:
                        - function
                      properties:
                        path:
                          x-kubernetes-preserve-unknown-fields: true
                          description: A JSONL, JSON, CSV, Parquet or Arrow file, a glob or a folder (in `files`,
                            on disk or at a URL such as `s3://`), a list of those, or a name on the Hugging Face
                            hub. Files may be compressed as `.gz`, `.zst` or `.bz2`. `grpo run` resolves a relative
                            path against the spec's folder.
                        function:
                          maxLength: 1024
                          pattern: ^.+:[A-Za-z_][A-Za-z0-9_]*$
                          type: string
                          description: A function that yields the rows as dicts, in place of a `path`. It must give
                            the same rows each time.
                        args:
                          type: object
                          description: The arguments for that function.
                          x-kubernetes-preserve-unknown-fields: true
                        format:
                          enum:
                          - json
                          - csv
                          - parquet
                          - arrow
                          type: string
                          description: The files' format, if their names do not show it. `json` covers JSONL. In
                            a folder, other formats are skipped.
                        config:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The configuration of a hub dataset or a folder.
                        split:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The split to read, such as `test` or `train[:90%]`. Unset, it is `train`,
                            or `test` for held-out rows.
                        revision:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: A hub dataset's branch, tag or commit. A run stays on the commit that it
                            started with.
                        limit:
                          minimum: 1
                          type: integer
                          description: Only this many rows are read, from the start.
                        promptField:
                          description: 'The column that holds the prompt: a string, or chat messages. A dot selects
                            a nested column. If there is no column named `prompt`, the default falls back to `messages`
                            and then `conversations`. Default: "prompt".'
                          maxLength: 256
                          minLength: 1
                          type: string
                        answerField:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The column that rewards get as `solution`. Unset, it is `solution`, `answer`
                            or `reward_model.ground_truth`, if there is one.
                        toolsField:
                          maxLength: 256
                          type: string
                          description: The column that holds each row's tool schemas. Unset, it is `tools` if that
                            column holds schemas. Set it to `""` to show the model no tools from the dataset.
                        imageField:
                          maxLength: 256
                          type: string
                          description: The column that holds each row's image or images. Unset, it is `image` or
                            `images` if the model has a vision tower and that column holds images. Set it to `""`
                            to take no images from a column.
                        lastAssistant:
                          enum:
                          - answer
                          - prefill
                          type: string
                          description: 'What an assistant message at the end of a prompt is: the row''s `answer`,
                            which the model never sees, or a `prefill` that the model continues. Unset, such a prompt
                            is refused.'
                        passRate:
                          properties:
                            file:
                              description: The `pass_rates.jsonl` that `grpo eval` wrote for these rows.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            min:
                              description: 'The lowest pass rate that is kept. Default: 0.0.'
                              maximum: 1
                              minimum: 0
                              type: number
                            max:
                              description: 'The highest pass rate that is kept. Default: 1.0.'
                              maximum: 1
                              minimum: 0
                              type: number
                          required:
                          - file
                          type: object
                          description: Keeps only the rows whose pass rate is within a range. An evaluation of the
                            training rows ignores it.
                      type: object
                      description: Held-out rows, evaluated before, during and after training.
                    rewards:
                      items:
                        properties:
                          builtin:
                            enum:
                            - math
                            - exact_match
                            - regex
                            - json_schema
                            - length
                            - code
                            type: string
                            description: A built-in reward, with its settings in `args`.
                          function:
                            maxLength: 1024
                            pattern: ^.+:[A-Za-z_][A-Za-z0-9_]*$
                            type: string
                            description: Your own function, as `file.py:name` or `package.module:name`.
                          url:
                            maxLength: 2048
                            pattern: ^https?://\S+$
                            type: string
                            description: A service that is sent each group as JSON, and answers with a list of rewards.
                          model:
                            maxLength: 1024
                            minLength: 1
                            type: string
                            description: A sequence classifier, by hub name or folder. The scorer runs it.
                          args:
                            type: object
                            description: The reward's settings. A `function` is called once with them, and returns
                              the reward function.
                            x-kubernetes-preserve-unknown-fields: true
                          name:
                            maxLength: 63
                            pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*$
                            type: string
                            description: Names the reward in the outputs. Unset, it follows from the source.
                          weight:
                            description: 'A completion''s reward is the weighted sum over the environment''s rewards.
                              Default: 1.0.'
                            type: number
                          input:
                            description: 'The form in which the reward gets prompts and completions. `auto` means
                              `messages` for a prompt that is a list of messages, for several turns, for a `model`
                              that has a chat template, and for TRL''s own rewards. Default: "auto".'
                            enum:
                            - auto
                            - text
                            - messages
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of builtin, function, url, model
                          rule: '[has(self.builtin), has(self.function), has(self.url), has(self.model)].exists_one(present,
                            present)'
                      maxItems: 16
                      minItems: 1
                      type: array
                      description: What scores a completion. Required, unless there is a teacher or whatever plays
                        the episodes gives a reward.
                    teacher:
                      properties:
                        name:
                          description: A name on the Hugging Face hub, or a folder. With `url`, it is the name that
                            the server gives the model.
                          maxLength: 200
                          minLength: 1
                          type: string
                        revision:
                          maxLength: 64
                          minLength: 1
                          type: string
                          description: A branch, tag or commit on the hub. A run stays on the commit that it started
                            with.
                        weight:
                          description: 'Each token''s advantage gains this many times the teacher''s logprob less
                            the student''s. Default: 1.0.'
                          exclusiveMinimum: true
                          maximum: 1000000.0
                          type: number
                          minimum: 0
                        url:
                          maxLength: 2048
                          pattern: ^https?://[^\s/?#@]+(/[^\s?#]*)?$
                          type: string
                          description: The address of your own vLLM server that has the model. If unset, the scorer
                            loads it.
                        tokenVariable:
                          maxLength: 256
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                          type: string
                          description: The environment variable that holds the server's API key.
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .revision
                        message: has no effect with url
                        rule: '!has(self.revision) || !has(self.url)'
                      - fieldPath: .tokenVariable
                        message: has no effect without url
                        rule: '!has(self.tokenVariable) || has(self.url)'
                      description: A teacher for this environment, in place of `algorithm.teacher`.
                    systemPrompt:
                      maxLength: 65536
                      type: string
                      description: A system message for every prompt that does not bring its own.
                    promptTemplate:
                      maxLength: 65536
                      minLength: 1
                      type: string
                      description: 'Makes each prompt from the row''s columns, as in `Solve: {{ question }}`. It
                        replaces `promptField`.'
                    chatTemplate:
                      description: 'Whether a string prompt goes through the model''s chat template, as one user
                        message. Default: true.'
                      type: boolean
                    chatTemplateArgs:
                      type: object
                      description: 'Variables for that template, such as `enable_thinking: false`.'
                      x-kubernetes-preserve-unknown-fields: true
                    chatTemplateFile:
                      maxLength: 1024
                      minLength: 1
                      type: string
                      description: A Jinja file to use in place of the model's template.
                    responseTemplateFile:
                      maxLength: 1024
                      minLength: 1
                      type: string
                      description: A response template of transformers, as JSON, for a model whose reasoning or
                        tool calls have a form that is not built in.
                    maxPromptTokens:
                      minimum: 1
                      type: integer
                      description: Rows with longer prompts are left out, and counted in a warning.
                    stop:
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 16
                      type: array
                      description: A turn ends with the token that completes one of these.
                    tools:
                      items:
                        maxLength: 1024
                        pattern: ^.+:[A-Za-z_][A-Za-z0-9_]*$
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                      description: Python functions that the model may call, named like a reward's `function`.
                    agent:
                      maxLength: 1024
                      pattern: ^.+:[A-Za-z_][A-Za-z0-9_]*$
                      type: string
                      description: A subclass of `grpo.agent.Environment`, which answers each of the model's turns.
                    environmentFactory:
                      maxLength: 1024
                      pattern: ^.+:[A-Za-z_][A-Za-z0-9_]*$
                      type: string
                      description: A class that was written for TRL's `environment_factory`. Its public methods
                        are the model's tools.
                    program:
                      properties:
                        function:
                          maxLength: 1024
                          pattern: ^.+:[A-Za-z_][A-Za-z0-9_]*$
                          type: string
                          description: A function that is called once for each sample, and returns a reward or `None`.
                            It gets those that it names of `base_url`, `api_key`, `prompt`, `seed` and the row's
                            columns.
                        command:
                          items:
                            maxLength: 65536
                            type: string
                          maxItems: 128
                          minItems: 1
                          type: array
                          description: A command that is run once for each sample, with `OPENAI_BASE_URL` and `OPENAI_API_KEY`
                            set and the row as JSON on its input. If the last line that it prints is a number, that
                            is a reward.
                        concurrency:
                          maximum: 1024
                          minimum: 1
                          type: integer
                          description: The most episodes that a worker plays at once. Unset, it is 512 for a function
                            and 16 for a command.
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of function, command
                        rule: '[has(self.function), has(self.command)].exists_one(present, present)'
                      description: Your own agent, which calls the model through OpenAI's or Anthropic's API.
                    verifiers:
                      properties:
                        id:
                          description: The environment's id. It is a package in `virtualEnv`, or a module beside
                            the run's file.
                          maxLength: 256
                          pattern: ^([A-Za-z0-9_.-]+/)?[A-Za-z0-9_-]+$
                          type: string
                        args:
                          description: The arguments of its `load_environment`, or the settings of its taskset.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        config:
                          description: 'For a taskset, the rest of the library''s `env` section, such as `agent:
                            {runtime: {type: docker}}`.'
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        limit:
                          minimum: 1
                          type: integer
                          description: Only this many of its tasks are trained on.
                        heldOut:
                          description: 'This many of its first tasks are kept for evaluations. Default: 0.'
                          maximum: 100000
                          minimum: 0
                          type: integer
                        concurrency:
                          description: 'The most episodes that a worker plays at once. Default: 64.'
                          maximum: 1024
                          minimum: 1
                          type: integer
                      required:
                      - id
                      type: object
                      description: An environment of the `verifiers` library, which brings its own tasks and rewards.
                    virtualEnv:
                      properties:
                        packages:
                          items:
                            maxLength: 1024
                            pattern: ^[A-Za-z0-9/]
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                          description: uv installs these pip requirements, and none of the run's own packages, into
                            a new virtual environment.
                        python:
                          maxLength: 1024
                          pattern: ^/
                          type: string
                          description: The Python of a virtual environment that exists, such as one in your own
                            image. It must be 3.11 or later.
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of packages, python
                        rule: '[has(self.packages), has(self.python)].exists_one(present, present)'
                      description: A Python of its own for this environment's code, whose packages may then conflict
                        with the run's.
                    maxTurns:
                      description: 'The most turns that the model gets in an episode. Each call of a program is
                        one. Default: 8.'
                      maximum: 256
                      minimum: 1
                      type: integer
                    atropos:
                      properties:
                        script:
                          maxLength: 1024
                          minLength: 1
                          type: string
                          description: A Python file that calls a `BaseEnv`'s `cli()`. Every env worker runs it.
                            Unset, you start it elsewhere.
                        config:
                          description: More settings for the `env` section of its configuration.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      description: The groups come from an Atropos environment.
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .systemPrompt
                    message: 'has no effect with chatTemplate: false'
                    rule: '!has(self.systemPrompt) || !has(self.chatTemplate) || self.chatTemplate'
                  - fieldPath: .chatTemplateArgs
                    message: 'has no effect with chatTemplate: false'
                    rule: '!has(self.chatTemplateArgs) || !has(self.chatTemplate) || self.chatTemplate'
                  - fieldPath: .chatTemplateFile
                    message: 'has no effect with chatTemplate: false'
                    rule: '!has(self.chatTemplateFile) || !has(self.chatTemplate) || self.chatTemplate'
                  - fieldPath: .tools
                    message: 'has no effect with chatTemplate: false'
                    rule: '!has(self.tools) || !has(self.chatTemplate) || self.chatTemplate'
                  - fieldPath: .agent
                    message: 'has no effect with chatTemplate: false'
                    rule: '!has(self.agent) || !has(self.chatTemplate) || self.chatTemplate'
                  - fieldPath: .environmentFactory
                    message: 'has no effect with chatTemplate: false'
                    rule: '!has(self.environmentFactory) || !has(self.chatTemplate) || self.chatTemplate'
                  - fieldPath: .program
                    message: 'has no effect with chatTemplate: false'
                    rule: '!has(self.program) || !has(self.chatTemplate) || self.chatTemplate'
                  - fieldPath: .verifiers
                    message: 'has no effect with chatTemplate: false'
                    rule: '!has(self.verifiers) || !has(self.chatTemplate) || self.chatTemplate'
                  - fieldPath: .dataset
                    message: has no effect with atropos
                    rule: '!has(self.dataset) || !has(self.atropos)'
                  - fieldPath: .evalDataset
                    message: has no effect with atropos
                    rule: '!has(self.evalDataset) || !has(self.atropos)'
                  - fieldPath: .rewards
                    message: has no effect with atropos
                    rule: '!has(self.rewards) || !has(self.atropos)'
                  - fieldPath: .systemPrompt
                    message: has no effect with atropos
                    rule: '!has(self.systemPrompt) || !has(self.atropos)'
                  - fieldPath: .promptTemplate
                    message: has no effect with atropos
                    rule: '!has(self.promptTemplate) || !has(self.atropos)'
                  - fieldPath: .maxPromptTokens
                    message: has no effect with atropos
                    rule: '!has(self.maxPromptTokens) || !has(self.atropos)'
                  - fieldPath: .stop
                    message: has no effect with atropos
                    rule: '!has(self.stop) || !has(self.atropos)'
                  - fieldPath: .tools
                    message: has no effect with atropos
                    rule: '!has(self.tools) || !has(self.atropos)'
                  - fieldPath: .agent
                    message: has no effect with atropos
                    rule: '!has(self.agent) || !has(self.atropos)'
                  - fieldPath: .environmentFactory
                    message: has no effect with atropos
                    rule: '!has(self.environmentFactory) || !has(self.atropos)'
                  - fieldPath: .program
                    message: has no effect with atropos
                    rule: '!has(self.program) || !has(self.atropos)'
                  - fieldPath: .verifiers
                    message: has no effect with atropos
                    rule: '!has(self.verifiers) || !has(self.atropos)'
                  - fieldPath: .virtualEnv
                    message: has no effect with atropos
                    rule: '!has(self.virtualEnv) || !has(self.atropos)'
                  - fieldPath: .chatTemplateFile
                    message: has no effect with atropos
                    rule: '!has(self.chatTemplateFile) || !has(self.atropos)'
                  - fieldPath: .responseTemplateFile
                    message: has no effect with atropos
                    rule: '!has(self.responseTemplateFile) || !has(self.atropos)'
                  - fieldPath: .dataset
                    message: is required
                    rule: has(self.dataset) || has(self.atropos) || has(self.environmentFactory) || has(self.verifiers)
                  - message: set at most one of agent, environmentFactory, program, verifiers
                    rule: '(has(self.agent) ? 1 : 0) + (has(self.environmentFactory) ? 1 : 0) + (has(self.program)
                      ? 1 : 0) + (has(self.verifiers) ? 1 : 0) <= 1'
                  - message: set at most one of tools and agent
                    rule: '!has(self.tools) || !has(self.agent)'
                  - message: set at most one of tools and program
                    rule: '!has(self.tools) || !has(self.program)'
                  - message: set at most one of tools and verifiers
                    rule: '!has(self.tools) || !has(self.verifiers)'
                  - fieldPath: .dataset
                    message: has no effect with verifiers
                    rule: '!has(self.dataset) || !has(self.verifiers)'
                  - fieldPath: .evalDataset
                    message: has no effect with verifiers
                    rule: '!has(self.evalDataset) || !has(self.verifiers)'
                maxItems: 32
                minItems: 1
                type: array
              files:
                description: Small text files that travel with the run, by relative path. They may hold 700 KiB
                  in all. Each wins over a file of the same path on disk.
                maxProperties: 256
                type: object
                additionalProperties:
                  type: string
              include:
                description: Other files, folders and globs that your code reads, of any kind. They are pinned like
                  the code, and `grpo submit` takes them along.
                items:
                  maxLength: 1024
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
              seed:
                description: 'The seed decides the order of the rows and every sample''s random numbers. Default:
                  0.'
                minimum: 0
                type: integer
              sampling:
                properties:
                  groupSize:
                    description: 'The number of completions that are sampled for each prompt. It can be 1 only if
                      no advantage compares them. Default: 8.'
                    maximum: 256
                    minimum: 1
                    type: integer
                  maxTokens:
                    description: 'The longest completion, in tokens. With several turns, the limit covers all of
                      them and the replies between. Default: 512.'
                    maximum: 131072
                    minimum: 1
                    type: integer
                  temperature:
                    description: 'The sampler and the trainer both apply this temperature. Top-p and top-k are off,
                      because they would bias the probability ratio. Default: 1.0.'
                    maximum: 10
                    minimum: 0.01
                    type: number
                type: object
                description: These settings control how completions are sampled.
              images:
                properties:
                  maxPixels:
                    maximum: 67108864
                    minimum: 4096
                    type: integer
                    description: A larger image is scaled down to this many pixels. If unset, only the model's own
                      processor bounds it.
                  trainTower:
                    description: 'If true, the vision tower and its projection are trained too. It cannot be combined
                      with `training.lora`. Default: false.'
                    type: boolean
                type: object
                description: These settings control how the model sees images. Images in a dataset imply the defaults.
                  Set it, if only to `{}`, where only tools, agents or programs bring images.
              algorithm:
                properties:
                  loss:
                    description: '`dapo`, `grpo`, `dr_grpo` and `bnpo` are PPO''s clipped loss, averaged in different
                      ways. `cispo` caps the ratio instead of dropping the token, and `gspo` has one ratio for a
                      whole completion. Default: "dapo".'
                    enum:
                    - dapo
                    - grpo
                    - dr_grpo
                    - bnpo
                    - cispo
                    - gspo
                    type: string
                  clip:
                    description: 'The ratio of a token''s new probability to its old one is clipped below at 1 minus
                      this. Default: 0.2.'
                    exclusiveMaximum: true
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                    maximum: 1
                  clipHigh:
                    exclusiveMinimum: true
                    type: number
                    description: The probability ratio is clipped above at 1 plus this. If unset, it is `clip`,
                      or 4 for `cispo`.
                    minimum: 0
                  advantage:
                    description: '`group` compares a reward with its group''s mean, and `rloo` with the mean of
                      the group''s other rewards. `reinforce_plus_plus` whitens the rewards over the batch, and
                      its `baseline` form subtracts the group''s mean first. `critic` trains a value model, as PPO
                      does. Default: "group".'
                    enum:
                    - group
                    - rloo
                    - reinforce_plus_plus
                    - reinforce_plus_plus_baseline
                    - critic
                    type: string
                  scaleRewards:
                    description: 'Advantages are divided by the standard deviation of the rewards in the `group`,
                      in the whole `batch`, or by nothing. Default: "group".'
                    enum:
                    - group
                    - batch
                    - none
                    type: string
                  maskTruncated:
                    description: 'If true, completions that hit `maxTokens` are left out of the loss. Their rewards
                      still count in the baseline. Default: false.'
                    type: boolean
                  refills:
                    description: 'A group whose rewards are all equal is replaced by one from another row, up to
                      this many times. Default: 0.'
                    maximum: 15
                    minimum: 0
                    type: integer
                  importanceCorrection:
                    description: 'This chooses how the gap between sampler and trainer is corrected. With `ratio`,
                      the old probability is the sampler''s. Otherwise it is the trainer''s, and unless this is
                      `none`, the loss is weighted by the ratio of the two, for each token or for each sequence.
                      Default: "ratio".'
                    enum:
                    - ratio
                    - none
                    - token_truncate
                    - token_mask
                    - sequence_truncate
                    - sequence_mask
                    type: string
                  importanceCap:
                    description: 'An importance weight over this is cut down to it (`truncate`) or set to 0 (`mask`).
                      Default: 3.0.'
                    minimum: 1
                    type: number
                  miniBatches:
                    description: 'A batch''s groups are split into this many parts, with an optimizer update for
                      each. Default: 1.'
                    maximum: 4096
                    minimum: 1
                    type: integer
                  epochs:
                    description: 'The number of passes over a batch''s mini-batches. Default: 1.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  klCoef:
                    description: 'The weight of a KL penalty against a frozen copy of `model`. Default: 0.0.'
                    minimum: 0
                    type: number
                  klCorrection:
                    description: 'If true, each token''s KL estimate is weighted by its probability ratio, which
                      makes the gradient unbiased. Default: true.'
                    type: boolean
                  replayRouting:
                    description: 'If true, the trainer sends each token of a mixture of experts through the experts
                      that the sampler chose. Default: true.'
                    type: boolean
                  entropyCoef:
                    description: 'The weight of a bonus for the entropy of the policy''s distribution at each token.
                      Default: 0.0.'
                    minimum: 0
                    type: number
                  teacher:
                    properties:
                      name:
                        description: A name on the Hugging Face hub, or a folder. With `url`, it is the name that
                          the server gives the model.
                        maxLength: 200
                        minLength: 1
                        type: string
                      revision:
                        maxLength: 64
                        minLength: 1
                        type: string
                        description: A branch, tag or commit on the hub. A run stays on the commit that it started
                          with.
                      weight:
                        description: 'Each token''s advantage gains this many times the teacher''s logprob less
                          the student''s. Default: 1.0.'
                        exclusiveMinimum: true
                        maximum: 1000000.0
                        type: number
                        minimum: 0
                      url:
                        maxLength: 2048
                        pattern: ^https?://[^\s/?#@]+(/[^\s?#]*)?$
                        type: string
                        description: The address of your own vLLM server that has the model. If unset, the scorer
                          loads it.
                      tokenVariable:
                        maxLength: 256
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        type: string
                        description: The environment variable that holds the server's API key.
                    required:
                    - name
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .revision
                      message: has no effect with url
                      rule: '!has(self.revision) || !has(self.url)'
                    - fieldPath: .tokenVariable
                      message: has no effect without url
                      rule: '!has(self.tokenVariable) || has(self.url)'
                    description: A frozen model with the same vocabulary, which the policy learns from on its own
                      samples. Rewards are then optional.
                  critic:
                    properties:
                      model:
                        maxLength: 200
                        minLength: 1
                        type: string
                        description: The critic starts from this reward model or language model, by hub name or
                          folder. If unset, it starts from the run's `model`.
                      revision:
                        maxLength: 64
                        minLength: 1
                        type: string
                        description: A branch, tag or commit of that model.
                      learningRate:
                        exclusiveMinimum: true
                        maximum: 1
                        type: number
                        description: The critic's peak learning rate. If unset, it is ten times `training.learningRate`.
                        minimum: 0
                      warmupSteps:
                        description: 'Only the critic learns in its first this many steps, while the policy stays
                          as it is. Default: 0.'
                        minimum: 0
                        type: integer
                      clip:
                        description: 'An update gains nothing from moving a value further than this from what it
                          was before the step. Default: 0.5.'
                        exclusiveMinimum: true
                        type: number
                        minimum: 0
                      gamma:
                        description: 'A reward counts this many times less for each token that comes before it.
                          Default: 1.0.'
                        exclusiveMinimum: true
                        maximum: 1
                        type: number
                        minimum: 0
                      gaeLambda:
                        description: 'GAE''s lambda. With 1, a token''s advantage is the reward less its value.
                          Lower values trust the critic more. Default: 1.0.'
                        maximum: 1
                        minimum: 0
                        type: number
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .revision
                      message: has no effect without model
                      rule: '!has(self.revision) || has(self.model)'
                    description: 'The settings of the value model, with `advantage: critic`.'
                type: object
                description: These settings define the loss and the advantages.
              training:
                properties:
                  steps:
                    description: 'The total number of batches to train on. Raise it to train a run further. Default:
                      200.'
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  promptsPerStep:
                    description: 'The number of prompts, and so of groups, in a step''s batch. Default: 32.'
                    maximum: 4096
                    minimum: 1
                    type: integer
                  learningRate:
                    description: 'The peak learning rate. With `lora`, the default is ten times as large. Default:
                      1e-06.'
                    exclusiveMinimum: true
                    maximum: 1
                    type: number
                    minimum: 0
                  warmupSteps:
                    description: 'The learning rate rises from 0 over this many steps. Default: 0.'
                    minimum: 0
                    type: integer
                  schedule:
                    description: 'The learning rate follows this schedule after the warm-up. `linear` and `cosine`
                      reach 0 after `steps`, and stretch if that is raised. Default: "constant".'
                    enum:
                    - constant
                    - linear
                    - cosine
                    type: string
                  optimizer:
                    description: '`adamw_8bit` keeps Adam''s moments in 2 bytes a parameter instead of 8. Master
                      weights are always fp32. Default: "adamw".'
                    enum:
                    - adamw
                    - adamw_8bit
                    type: string
                  lora:
                    properties:
                      rank:
                        description: 'The rank of each module''s update. Default: 16.'
                        maximum: 512
                        minimum: 1
                        type: integer
                      alpha:
                        description: 'The update is scaled by `alpha / rank`. Default: 32.'
                        minimum: 1
                        type: integer
                      targetModules:
                        items:
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                        description: The linear modules to adapt, by their last name, such as `q_proj`. If unset,
                          all but the output head are adapted.
                      experts:
                        description: 'If true, each expert of a mixture of experts is adapted too, with an update
                          of that rank. Default: false.'
                        type: boolean
                    type: object
                    description: If this is set, an adapter is trained and the model's own weights stay frozen.
                      `{}` takes the defaults.
                  startFrom:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: 'The run starts from these weights: a `checkpoints/step_N` folder of another run,
                      a PEFT adapter, or a model''s folder. They must be for `model`. With `lora`, they must be
                      an adapter of the same settings.'
                  skipSolvedAfter:
                    maximum: 1000
                    minimum: 1
                    type: integer
                    description: A row is no longer drawn once every completion has passed in this many of its groups
                      in a row. Passing means reaching `evaluation.passReward`.
                  weightDecay:
                    description: 'AdamW''s decoupled weight decay. Default: 0.0.'
                    minimum: 0
                    type: number
                  maxGradNorm:
                    description: 'A gradient with a larger norm is scaled down to this one. Default: 1.0.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                  maxStaleness:
                    description: 'A sample''s weights may be this many steps old. 0 is on-policy, and 1 samples
                      while the trainer works. Default: 1.'
                    maximum: 16
                    minimum: 0
                    type: integer
                  stragglers:
                    description: 'With `wait`, a step waits for the slowest of its own groups. With `replace`, it
                      takes the first groups that finish. A late group joins a later step if `maxStaleness` allows,
                      and otherwise its row is drawn again. Default: "wait".'
                    enum:
                    - wait
                    - replace
                    type: string
                  sparePrompts:
                    maximum: 4096
                    minimum: 0
                    type: integer
                    description: 'With `stragglers: replace`, at least this many more prompts are in flight than
                      the next step needs. If unset, it is a quarter of `promptsPerStep`.'
                  gpus:
                    maximum: 16
                    minimum: 0
                    type: integer
                    description: The number of the trainer's GPUs on each node. With 0, it trains on the CPU. If
                      unset, it is 1, or 0 under `grpo run` on a machine without a GPU.
                  nodes:
                    description: 'The number of trainer pods. They share the outputs'' volume. Default: 1.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  sharding:
                    description: '`full` shards the model over the GPUs of all nodes. `hybrid` shards a copy of
                      it within each node, which takes more memory, but only gradients pass between the nodes. Default:
                      "full".'
                    enum:
                    - full
                    - hybrid
                    type: string
                  microBatchTokens:
                    minimum: 1
                    type: integer
                    description: The most tokens in one forward pass, which bounds the memory. A sample is never
                      split. If unset, it is 8192, or 1024 on a CPU.
                  gradientCheckpointing:
                    description: 'If true, each layer is computed again in the backward pass instead of keeping
                      its activations. Default: false.'
                    type: boolean
                type: object
                description: These settings control the trainer and its optimizer.
              inference:
                properties:
                  engine:
                    description: '`auto` is `vllm` on a GPU and `transformers` without one. Default: "auto".'
                    enum:
                    - auto
                    - vllm
                    - transformers
                    type: string
                  replicas:
                    description: 'The number of inference servers. Default: 1.'
                    maximum: 64
                    minimum: 1
                    type: integer
                    default: 1
                  gpus:
                    description: 'A replica''s tensor-parallel size. With 0, the replica shares the trainer''s device.
                      Default: 0.'
                    maximum: 16
                    minimum: 0
                    type: integer
                  dataParallel:
                    description: 'The number of copies of the model within a replica. Each copy takes `gpus` GPUs.
                      Default: 1.'
                    maximum: 16
                    minimum: 1
                    type: integer
                  maxModelLen:
                    minimum: 2
                    type: integer
                    description: The most tokens of prompt and completion together. If unset, it is the longest
                      prompt plus `maxTokens`.
                  gpuMemoryUtilization:
                    exclusiveMinimum: true
                    maximum: 1
                    type: number
                    description: vLLM's share of the GPU's memory. If unset, it follows from the batch and the layout.
                    minimum: 0
                  scheduler:
                    description: '`bundling` extends vLLM''s scheduler to do less work for each token, and falls
                      back to vLLM''s own with a warning if it does not fit the installed vLLM. `stock` always takes
                      vLLM''s own. Default: "bundling".'
                    enum:
                    - bundling
                    - stock
                    type: string
                  extraArgs:
                    description: More arguments for `vllm serve`, one in each item. Flags that the run sets itself
                      are refused. The transformers engine ignores these arguments.
                    items:
                      type: string
                    maxItems: 128
                    type: array
                type: object
                description: These settings control the inference servers that sample completions.
                default: {}
              env:
                properties:
                  replicas:
                    description: 'The number of env workers. Each serves every environment. Default: 1.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  rewardTimeoutSeconds:
                    description: 'The seconds that a reward may take for one group, or that a tool or an agent may
                      take for one call. A program may take this long between the model''s answer and its next call,
                      or its end. Default: 300.0.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                  rewardRetries:
                    description: 'The number of times that a reward is tried again after it raised, hung, crashed
                      or returned an invalid value. Default: 2.'
                    maximum: 10
                    minimum: 0
                    type: integer
                  onFault:
                    description: 'After the last retry, `fail` ends the run, and `drop` replaces the group with
                      one from another row. Default: "fail".'
                    enum:
                    - fail
                    - drop
                    type: string
                  processes:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: The most processes in which a worker runs rewards and tools. If unset, there is
                      one for each of its cores.
                  packages:
                    description: The packages that your code needs beyond the image, as pip requirements. They are
                      installed once, and kept.
                    items:
                      maxLength: 1024
                      pattern: ^[A-Za-z0-9/]
                      type: string
                    maxItems: 64
                    type: array
                type: object
                description: These settings control the workers that sample and score groups.
              sandbox:
                properties:
                  replicas:
                    description: 'The number of sandbox pods on a cluster. Each runs one program at a time. Default:
                      2.'
                    maximum: 256
                    minimum: 1
                    type: integer
                  isolation:
                    description: 'With `none`, code that the model wrote runs in the env worker, with its files
                      and its network. Default: "required".'
                    enum:
                    - required
                    - none
                    type: string
                type: object
                description: The sandbox for code that the model wrote. The `code` reward implies it. Set it, if
                  only to `{}`, where your own code uses `grpo.sandbox`.
              scorer:
                properties:
                  gpus:
                    description: 'With 1, the frozen models get a GPU of their own. With more, vLLM spreads each
                      teacher over them. With 0, they share the trainer''s device, and a trainer of several ranks
                      shards the KL term''s reference over them. Default: 0.'
                    maximum: 16
                    minimum: 0
                    type: integer
                type: object
                description: The scorer serves reward models, teachers and the KL term's reference. It starts only
                  if the run has any.
              weightSync:
                properties:
                  mode:
                    description: '`auto` is `shared` when inference shares the trainer''s GPU, and otherwise `nccl`
                      (gloo on CPUs). `lora` implies `training.lora`. Default: "auto".'
                    enum:
                    - auto
                    - shared
                    - nccl
                    - lora
                    - checkpoint
                    type: string
                  sleep:
                    description: 'In `shared` mode, this makes vLLM free its memory while the trainer works. It
                      implies `maxStaleness: 0`. Default: false.'
                    type: boolean
                  pause:
                    description: 'If true, sampling waits while the trainer works. On a GPU that they share, the
                      batches that `maxStaleness` allows are then sampled together, which takes fewer decoding steps.
                      Default: false.'
                    type: boolean
                  restart:
                    description: 'In `checkpoint` mode, this restarts the server from each version''s files, instead
                      of reloading them. Default: false.'
                    type: boolean
                  keepCaches:
                    description: 'If true, unfinished samples go on with the caches that older weights computed,
                      instead of computing them again after each sync. A new request never uses those. It affects
                      only vLLM. Default: false.'
                    type: boolean
                type: object
                description: These settings control how new weights reach the samplers.
              checkpoint:
                properties:
                  everySteps:
                    description: 'The number of steps between checkpoints. A run is also saved at its last step
                      and when a signal stops it. Default: 50.'
                    minimum: 1
                    type: integer
                  everyMinutes:
                    description: 'A step that ends this long after the last checkpoint is saved too. Default: 15.0.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                  keep:
                    description: 'This many of the newest checkpoints stay on disk. Default: 2.'
                    minimum: 1
                    type: integer
                type: object
                description: These settings control when the run is saved.
              evaluation:
                properties:
                  everySteps:
                    description: 'The number of steps between evaluations. A run is also evaluated before its first
                      step and after its last. Default: 50.'
                    minimum: 1
                    type: integer
                  samples:
                    description: 'The number of completions that are sampled for each held-out row. When `grpo eval`
                      takes the training rows, the default is `sampling.groupSize`. Default: 1.'
                    maximum: 256
                    minimum: 1
                    type: integer
                  temperature:
                    maximum: 10
                    minimum: 0
                    type: number
                    description: The temperature for evaluation, where 0 takes the likeliest token. If unset, it
                      is `sampling.temperature`.
                  maxTokens:
                    maximum: 131072
                    minimum: 1
                    type: integer
                    description: The longest completion in an evaluation. If unset, it is `sampling.maxTokens`.
                  passAt:
                    description: For each k here, the evaluation reports the chance that at least one of k completions
                      passes. For `grpo eval`, the default is 1, 2, 4 and so on, up to `samples`.
                    items:
                      type: integer
                    maxItems: 16
                    type: array
                  passReward:
                    description: 'A completion passes with at least this reward. Default: 1.0.'
                    type: number
                  keepBest:
                    description: 'If true, the checkpoint with the best evaluation is kept, and written to `best_model/`
                      at the end. Default: false.'
                    type: boolean
                type: object
                description: These settings control when and how the held-out rows are evaluated.
              watchdog:
                properties:
                  silenceSeconds:
                    description: 'A role that is not heard from for this long loses its leases, its traffic and
                      its place in a sync. Default: 20.0.'
                    minimum: 1
                    type: number
                  frozenSeconds:
                    description: 'A role that shows no sign of life for this long is killed and restarted. Default:
                      300.'
                    maximum: 86400
                    minimum: 10
                    type: integer
                  stallSeconds:
                    description: 'When nothing has progressed for this long, the role that the others wait for is
                      restarted. Default: 1800.0.'
                    minimum: 1
                    type: number
                  logprobGap:
                    description: '`SamplerDrift` is raised if, on equal weights, the mean logprob gap between a
                      sampler and the trainer exceeds this. Default: 0.1.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                type: object
                description: These settings control when a role counts as gone, stuck or wrong.
              tracking:
                properties:
                  wandb:
                    properties:
                      project:
                        description: 'The project. The key comes from `WANDB_API_KEY` in the trainer''s environment.
                          Default: "grpo".'
                        maxLength: 128
                        minLength: 1
                        type: string
                      entity:
                        maxLength: 128
                        minLength: 1
                        type: string
                        description: The user or team. Unset, the key's own.
                    type: object
                    description: Sends each step and evaluation to Weights & Biases. `{}` takes the defaults.
                  tensorboard:
                    description: 'Whether to write each step and evaluation to `tensorboard/` among the outputs.
                      Default: false.'
                    type: boolean
                  logs:
                    description: 'With `json`, each line that a role logs is an object, and a step''s line has all
                      its metrics. Default: "text".'
                    enum:
                    - text
                    - json
                    type: string
                type: object
                description: These settings choose the experiment trackers and the format of the logs.
              checkSync:
                properties:
                  rounds:
                    description: 'The number of times that a layer is changed, synced, and checked through the replicas''
                      logprobs. Default: 20.'
                    maximum: 1000
                    minimum: 1
                    type: integer
                type: object
                description: If this is set, the run tests the weight sync instead of training, as `grpo check-sync`
                  does. `{}` takes the defaults.
              evaluateOnly:
                properties:
                  rows:
                    description: 'The rows to evaluate: the held-out ones, or the ones that the run would train
                      on. Default: "evalDataset".'
                    enum:
                    - evalDataset
                    - dataset
                    type: string
                type: object
                description: If this is set, the run evaluates the weights that it would start from, as `grpo eval`
                  does, and has no trainer. `{}` takes the defaults.
            required:
            - model
            - environments
            type: object
            x-kubernetes-validations:
            - fieldPath: .environments
              message: each must have a name of its own
              rule: self.environments.all(a, self.environments.exists_one(b, a.name == b.name))
            - fieldPath: .files
              message: may hold 716,800 bytes in all
              rule: '!has(self.files) || self.files.map(name, size(self.files[name])).sum() <= 716800'
            - fieldPath: .files
              message: each name must be a relative path without '..'
              rule: '!has(self.files) || !self.files.exists(name, name.matches(''^/|(^|/)[.][.](/|$)''))'
            - fieldPath: .inference.maxModelLen
              message: leaves no room for a prompt beside sampling.maxTokens
              rule: '!(has(self.inference) && has(self.inference.maxModelLen)) || self.inference.maxModelLen > ((has(self.sampling)
                && has(self.sampling.maxTokens)) ? self.sampling.maxTokens : 512)'
            - fieldPath: .algorithm.miniBatches
              message: must be at most training.promptsPerStep
              rule: '((has(self.algorithm) && has(self.algorithm.miniBatches)) ? self.algorithm.miniBatches : 1)
                <= ((has(self.training) && has(self.training.promptsPerStep)) ? self.training.promptsPerStep : 32)'
            - fieldPath: .training.maxStaleness
              message: must be 0 with weightSync.sleep
              rule: '!((has(self.weightSync) && has(self.weightSync.sleep)) ? self.weightSync.sleep : false) ||
                ((has(self.training) && has(self.training.maxStaleness)) ? self.training.maxStaleness : 0) == 0'
            - fieldPath: .images.trainTower
              message: must be false with training.lora
              rule: '!((has(self.images) && has(self.images.trainTower)) ? self.images.trainTower : false) || !((has(self.training)
                && has(self.training.lora)) || ((has(self.weightSync) && has(self.weightSync.mode)) ? self.weightSync.mode
                : ''auto'') in [''lora''])'
            - fieldPath: .weightSync.keepCaches
              message: must be false with images.trainTower
              rule: '!((has(self.weightSync) && has(self.weightSync.keepCaches)) ? self.weightSync.keepCaches :
                false) || !((has(self.images) && has(self.images.trainTower)) ? self.images.trainTower : false)'
            - fieldPath: .training.stragglers
              message: must be wait with weightSync.sleep
              rule: '!((has(self.weightSync) && has(self.weightSync.sleep)) ? self.weightSync.sleep : false) ||
                ((has(self.training) && has(self.training.stragglers)) ? self.training.stragglers : ''wait'') ==
                ''wait'''
            - fieldPath: .training.sparePrompts
              message: 'needs training.stragglers: replace'
              rule: '!(has(self.training) && has(self.training.sparePrompts)) || !(((has(self.training) && has(self.training.stragglers))
                ? self.training.stragglers : ''wait'') == ''wait'')'
            - fieldPath: .environments
              message: rewards is required
              rule: '!(!(has(self.algorithm) && has(self.algorithm.teacher)) && self.environments.exists(e, !(has(e.rewards)
                || has(e.teacher) || has(e.agent) || has(e.environmentFactory) || has(e.program) || has(e.verifiers)
                || has(e.atropos))))'
            - fieldPath: .algorithm.critic
              message: 'needs algorithm.advantage: critic'
              rule: '!((has(self.algorithm) && has(self.algorithm.critic)) && ((has(self.algorithm) && has(self.algorithm.advantage))
                ? self.algorithm.advantage : ''group'') != ''critic'')'
            - fieldPath: .algorithm.scaleRewards
              message: 'has an effect only with algorithm.advantage: group'
              rule: '!(((has(self.algorithm) && has(self.algorithm.scaleRewards)) ? self.algorithm.scaleRewards
                : ''group'') != ''group'' && ((has(self.algorithm) && has(self.algorithm.advantage)) ? self.algorithm.advantage
                : ''group'') != ''group'')'
            - fieldPath: .algorithm.advantage
              message: has no effect without rewards
              rule: '!(((has(self.algorithm) && has(self.algorithm.advantage)) ? self.algorithm.advantage : ''group'')
                != ''group'' && !self.environments.exists(e, has(e.agent) || has(e.environmentFactory) || has(e.program)
                || has(e.verifiers) || has(e.atropos) || (has(e.rewards) && e.rewards.exists(r, !has(r.weight) ||
                r.weight != 0.0))))'
            - fieldPath: .algorithm.loss
              message: cannot be gspo with a teacher or a critic
              rule: '!(((has(self.algorithm) && has(self.algorithm.loss)) ? self.algorithm.loss : ''dapo'') == ''gspo''
                && (((has(self.algorithm) && has(self.algorithm.advantage)) ? self.algorithm.advantage : ''group'')
                == ''critic'' || self.environments.exists(e, has(e.teacher) ? true : ((has(self.algorithm) && has(self.algorithm.teacher))
                && true))))'
            - fieldPath: .algorithm.refills
              message: must be 0 with a teacher
              rule: '!(((has(self.algorithm) && has(self.algorithm.refills)) ? self.algorithm.refills : 0) > 0 &&
                self.environments.exists(e, has(e.teacher) ? true : ((has(self.algorithm) && has(self.algorithm.teacher))
                && true)))'
            - fieldPath: .algorithm.refills
              message: needs a sampling.groupSize of at least 2
              rule: '!(((has(self.algorithm) && has(self.algorithm.refills)) ? self.algorithm.refills : 0) > 0 &&
                ((has(self.sampling) && has(self.sampling.groupSize)) ? self.sampling.groupSize : 8) == 1)'
            - fieldPath: .sampling.groupSize
              message: must be at least 2 for an advantage that compares a group's rewards
              rule: '!(((has(self.sampling) && has(self.sampling.groupSize)) ? self.sampling.groupSize : 8) == 1
                && !(((has(self.algorithm) && has(self.algorithm.advantage)) ? self.algorithm.advantage : ''group'')
                in [''critic'', ''reinforce_plus_plus'']) && (self.environments.exists(e, has(e.agent) || has(e.environmentFactory)
                || has(e.program) || has(e.verifiers) || has(e.atropos) || (has(e.rewards) && e.rewards.exists(r,
                !has(r.weight) || r.weight != 0.0))) || !self.environments.exists(e, has(e.teacher) ? true : ((has(self.algorithm)
                && has(self.algorithm.teacher)) && true))))'
            - fieldPath: .sampling.temperature
              message: must be 1 with a teacher that vLLM serves
              rule: '!(((has(self.sampling) && has(self.sampling.temperature)) ? self.sampling.temperature : 1.0)
                != 1.0 && (((has(self.scorer) && has(self.scorer.gpus)) ? self.scorer.gpus : 0) > 1 || self.environments.exists(e,
                has(e.teacher) ? has(e.teacher.url) : ((has(self.algorithm) && has(self.algorithm.teacher)) && has(self.algorithm.teacher.url)))))'
            - fieldPath: .scorer.gpus
              message: can be over 1 only with a teacher that has no url
              rule: '!(((has(self.scorer) && has(self.scorer.gpus)) ? self.scorer.gpus : 0) > 1 && !self.environments.exists(e,
                has(e.teacher) ? !has(e.teacher.url) : ((has(self.algorithm) && has(self.algorithm.teacher)) &&
                !has(self.algorithm.teacher.url))))'
            - fieldPath: .evaluation.keepBest
              message: needs rewards
              rule: '!(((has(self.evaluation) && has(self.evaluation.keepBest)) ? self.evaluation.keepBest : false)
                && self.environments.exists(e, has(e.teacher) ? true : ((has(self.algorithm) && has(self.algorithm.teacher))
                && true)) && !self.environments.exists(e, has(e.agent) || has(e.environmentFactory) || has(e.program)
                || has(e.verifiers) || has(e.atropos) || (has(e.rewards) && e.rewards.exists(r, !has(r.weight) ||
                r.weight != 0.0))))'
            - fieldPath: .inference.gpus
              message: must be at least 1 beside a trainer on several GPUs
              rule: '!((((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) == 0 && ((has(self.training)
                && has(self.training.gpus)) ? self.training.gpus : 1) > 0) && ((has(self.training) && has(self.training.gpus))
                ? self.training.gpus : 1) * ((has(self.training) && has(self.training.nodes)) ? self.training.nodes
                : 1) > 1)'
            - fieldPath: .inference.gpus
              message: must be 0 beside a trainer on the CPU
              rule: '!(((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) > 0 && ((has(self.training)
                && has(self.training.gpus)) ? self.training.gpus : 1) == 0)'
            - fieldPath: .inference.replicas
              message: only one replica can share the trainer's GPU; set inference.gpus
              rule: '!((((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) == 0 && ((has(self.training)
                && has(self.training.gpus)) ? self.training.gpus : 1) > 0) && ((has(self.inference) && has(self.inference.replicas))
                ? self.inference.replicas : 1) > 1)'
            - fieldPath: .scorer.gpus
              message: must be 0 beside a trainer on the CPU
              rule: '!(((has(self.scorer) && has(self.scorer.gpus)) ? self.scorer.gpus : 0) > 0 && ((has(self.training)
                && has(self.training.gpus)) ? self.training.gpus : 1) == 0)'
            - fieldPath: .inference.dataParallel
              message: needs inference.gpus of at least 1
              rule: '!(((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) == 0 && ((has(self.inference)
                && has(self.inference.dataParallel)) ? self.inference.dataParallel : 1) > 1)'
            - fieldPath: .inference.engine
              message: vllm needs a GPU
              rule: '!(((has(self.inference) && has(self.inference.engine)) ? self.inference.engine : ''auto'')
                == ''vllm'' && ((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) + ((has(self.training)
                && has(self.training.gpus)) ? self.training.gpus : 1) == 0)'
            - fieldPath: .inference.engine
              message: a transformers replica uses one GPU at most
              rule: '!(((has(self.inference) && has(self.inference.engine)) ? self.inference.engine : ''auto'')
                == ''transformers'' && ((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus
                : 0) * ((has(self.inference) && has(self.inference.dataParallel)) ? self.inference.dataParallel
                : 1) > 1)'
            - fieldPath: .weightSync.mode
              message: shared needs inference on the trainer's GPU
              rule: '!(((has(self.weightSync) && has(self.weightSync.mode)) ? self.weightSync.mode : ''auto'') ==
                ''shared'' && !(((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) ==
                0 && ((has(self.training) && has(self.training.gpus)) ? self.training.gpus : 1) > 0))'
            - fieldPath: .weightSync.mode
              message: NCCL cannot join two processes on one GPU
              rule: '!(((has(self.weightSync) && has(self.weightSync.mode)) ? self.weightSync.mode : ''auto'') ==
                ''nccl'' && (((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) == 0
                && ((has(self.training) && has(self.training.gpus)) ? self.training.gpus : 1) > 0))'
            - fieldPath: .weightSync.sleep
              message: needs vLLM and the shared mode
              rule: '!(((has(self.weightSync) && has(self.weightSync.sleep)) ? self.weightSync.sleep : false) &&
                !((((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) == 0 && ((has(self.training)
                && has(self.training.gpus)) ? self.training.gpus : 1) > 0) && ((has(self.weightSync) && has(self.weightSync.mode))
                ? self.weightSync.mode : ''auto'') in [''auto'', ''shared''] && ((has(self.inference) && has(self.inference.engine))
                ? self.inference.engine : ''auto'') != ''transformers''))'
            - fieldPath: .weightSync.restart
              message: needs the checkpoint mode
              rule: '!(((has(self.weightSync) && has(self.weightSync.restart)) ? self.weightSync.restart : false)
                && ((has(self.weightSync) && has(self.weightSync.mode)) ? self.weightSync.mode : ''auto'') != ''checkpoint'')'
            - fieldPath: .storage.size
              message: cannot change once the run exists
              rule: (has(self.storage) && has(self.storage.size)) == (has(oldSelf.storage) && has(oldSelf.storage.size))
                && (!(has(self.storage) && has(self.storage.size)) || self.storage.size == oldSelf.storage.size)
            - fieldPath: .storage.className
              message: cannot change once the run exists
              rule: (has(self.storage) && has(self.storage.className)) == (has(oldSelf.storage) && has(oldSelf.storage.className))
                && (!(has(self.storage) && has(self.storage.className)) || self.storage.className == oldSelf.storage.className)
            - fieldPath: .storage.existingClaim
              message: cannot change once the run exists
              rule: (has(self.storage) && has(self.storage.existingClaim)) == (has(oldSelf.storage) && has(oldSelf.storage.existingClaim))
                && (!(has(self.storage) && has(self.storage.existingClaim)) || self.storage.existingClaim == oldSelf.storage.existingClaim)
            - fieldPath: .storage.folder
              message: cannot change once the run exists
              rule: (has(self.storage) && has(self.storage.folder)) == (has(oldSelf.storage) && has(oldSelf.storage.folder))
                && (!(has(self.storage) && has(self.storage.folder)) || self.storage.folder == oldSelf.storage.folder)
            - fieldPath: .storage.ledgerSize
              message: cannot change once the run exists
              rule: (has(self.storage) && has(self.storage.ledgerSize)) == (has(oldSelf.storage) && has(oldSelf.storage.ledgerSize))
                && (!(has(self.storage) && has(self.storage.ledgerSize)) || self.storage.ledgerSize == oldSelf.storage.ledgerSize)
            - fieldPath: .storage.modelCacheClaim
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.storage) && has(self.storage.modelCacheClaim)) == (has(oldSelf.storage) && has(oldSelf.storage.modelCacheClaim))
                && (!(has(self.storage) && has(self.storage.modelCacheClaim)) || self.storage.modelCacheClaim ==
                oldSelf.storage.modelCacheClaim))'
            - fieldPath: .storage.modelCacheSize
              message: cannot change once the run exists
              rule: (has(self.storage) && has(self.storage.modelCacheSize)) == (has(oldSelf.storage) && has(oldSelf.storage.modelCacheSize))
                && (!(has(self.storage) && has(self.storage.modelCacheSize)) || self.storage.modelCacheSize == oldSelf.storage.modelCacheSize)
            - fieldPath: .output.url
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.output) && has(self.output.url)) == (has(oldSelf.output) && has(oldSelf.output.url))
                && (!(has(self.output) && has(self.output.url)) || self.output.url == oldSelf.output.url))'
            - fieldPath: .output.mergedModel
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.output) && has(self.output.mergedModel)) ? self.output.mergedModel : true) == ((has(oldSelf.output)
                && has(oldSelf.output.mergedModel)) ? oldSelf.output.mergedModel : true))'
            - fieldPath: .bundle
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.bundle)) == (has(oldSelf.bundle)) && (!(has(self.bundle)) || self.bundle == oldSelf.bundle))
            - fieldPath: .pods
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.pods)) == (has(oldSelf.pods)) && (!(has(self.pods)) || self.pods == oldSelf.pods))'
            - fieldPath: .queueName
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.queueName)) == (has(oldSelf.queueName)) && (!(has(self.queueName)) || self.queueName
                == oldSelf.queueName))'
            - fieldPath: .model.name
              message: cannot change once the run exists
              rule: (has(self.model) && has(self.model.name)) == (has(oldSelf.model) && has(oldSelf.model.name))
                && (!(has(self.model) && has(self.model.name)) || self.model.name == oldSelf.model.name)
            - fieldPath: .model.revision
              message: cannot change once the run exists
              rule: (has(self.model) && has(self.model.revision)) == (has(oldSelf.model) && has(oldSelf.model.revision))
                && (!(has(self.model) && has(self.model.revision)) || self.model.revision == oldSelf.model.revision)
            - fieldPath: .model.dtype
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.model) && has(self.model.dtype)) ? self.model.dtype : ''auto'') == ((has(oldSelf.model)
                && has(oldSelf.model.dtype)) ? oldSelf.model.dtype : ''auto''))'
            - fieldPath: .environments
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.environments)) == (has(oldSelf.environments)) && (!(has(self.environments)) || self.environments
                == oldSelf.environments))
            - fieldPath: .files
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.files)) == (has(oldSelf.files)) && (!(has(self.files)) || self.files == oldSelf.files))
            - fieldPath: .include
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.include)) == (has(oldSelf.include)) && (!(has(self.include)) || self.include == oldSelf.include))
            - fieldPath: .seed
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.seed)) ? self.seed : 0) == ((has(oldSelf.seed)) ? oldSelf.seed : 0))'
            - fieldPath: .sampling.groupSize
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.sampling) && has(self.sampling.groupSize)) == (has(oldSelf.sampling) && has(oldSelf.sampling.groupSize))
                && (!(has(self.sampling) && has(self.sampling.groupSize)) || self.sampling.groupSize == oldSelf.sampling.groupSize))
            - fieldPath: .sampling.maxTokens
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.sampling) && has(self.sampling.maxTokens)) ? self.sampling.maxTokens : 512) == ((has(oldSelf.sampling)
                && has(oldSelf.sampling.maxTokens)) ? oldSelf.sampling.maxTokens : 512))'
            - fieldPath: .sampling.temperature
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.sampling) && has(self.sampling.temperature)) ? self.sampling.temperature : 1.0) ==
                ((has(oldSelf.sampling) && has(oldSelf.sampling.temperature)) ? oldSelf.sampling.temperature : 1.0))'
            - fieldPath: .images
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.images)) == (has(oldSelf.images)) && (!(has(self.images)) || self.images == oldSelf.images))
            - fieldPath: .algorithm.loss
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.loss)) ? self.algorithm.loss : ''dapo'') == ((has(oldSelf.algorithm)
                && has(oldSelf.algorithm.loss)) ? oldSelf.algorithm.loss : ''dapo''))'
            - fieldPath: .algorithm.clip
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.clip)) ? self.algorithm.clip : 0.2) == ((has(oldSelf.algorithm)
                && has(oldSelf.algorithm.clip)) ? oldSelf.algorithm.clip : 0.2))'
            - fieldPath: .algorithm.clipHigh
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.algorithm) && has(self.algorithm.clipHigh)) == (has(oldSelf.algorithm) && has(oldSelf.algorithm.clipHigh))
                && (!(has(self.algorithm) && has(self.algorithm.clipHigh)) || self.algorithm.clipHigh == oldSelf.algorithm.clipHigh))
            - fieldPath: .algorithm.advantage
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.advantage)) ? self.algorithm.advantage : ''group'')
                == ((has(oldSelf.algorithm) && has(oldSelf.algorithm.advantage)) ? oldSelf.algorithm.advantage :
                ''group''))'
            - fieldPath: .algorithm.scaleRewards
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.scaleRewards)) ? self.algorithm.scaleRewards : ''group'')
                == ((has(oldSelf.algorithm) && has(oldSelf.algorithm.scaleRewards)) ? oldSelf.algorithm.scaleRewards
                : ''group''))'
            - fieldPath: .algorithm.maskTruncated
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.maskTruncated)) ? self.algorithm.maskTruncated :
                false) == ((has(oldSelf.algorithm) && has(oldSelf.algorithm.maskTruncated)) ? oldSelf.algorithm.maskTruncated
                : false))'
            - fieldPath: .algorithm.refills
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.refills)) ? self.algorithm.refills : 0) == ((has(oldSelf.algorithm)
                && has(oldSelf.algorithm.refills)) ? oldSelf.algorithm.refills : 0))'
            - fieldPath: .algorithm.importanceCorrection
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.importanceCorrection)) ? self.algorithm.importanceCorrection
                : ''ratio'') == ((has(oldSelf.algorithm) && has(oldSelf.algorithm.importanceCorrection)) ? oldSelf.algorithm.importanceCorrection
                : ''ratio''))'
            - fieldPath: .algorithm.importanceCap
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.importanceCap)) ? self.algorithm.importanceCap :
                3.0) == ((has(oldSelf.algorithm) && has(oldSelf.algorithm.importanceCap)) ? oldSelf.algorithm.importanceCap
                : 3.0))'
            - fieldPath: .algorithm.miniBatches
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.miniBatches)) ? self.algorithm.miniBatches : 1)
                == ((has(oldSelf.algorithm) && has(oldSelf.algorithm.miniBatches)) ? oldSelf.algorithm.miniBatches
                : 1))'
            - fieldPath: .algorithm.epochs
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.epochs)) ? self.algorithm.epochs : 1) == ((has(oldSelf.algorithm)
                && has(oldSelf.algorithm.epochs)) ? oldSelf.algorithm.epochs : 1))'
            - fieldPath: .algorithm.klCoef
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.klCoef)) ? self.algorithm.klCoef : 0.0) == ((has(oldSelf.algorithm)
                && has(oldSelf.algorithm.klCoef)) ? oldSelf.algorithm.klCoef : 0.0))'
            - fieldPath: .algorithm.klCorrection
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.klCorrection)) ? self.algorithm.klCorrection : true)
                == ((has(oldSelf.algorithm) && has(oldSelf.algorithm.klCorrection)) ? oldSelf.algorithm.klCorrection
                : true))'
            - fieldPath: .algorithm.replayRouting
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.replayRouting)) ? self.algorithm.replayRouting :
                true) == ((has(oldSelf.algorithm) && has(oldSelf.algorithm.replayRouting)) ? oldSelf.algorithm.replayRouting
                : true))'
            - fieldPath: .algorithm.entropyCoef
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.algorithm) && has(self.algorithm.entropyCoef)) ? self.algorithm.entropyCoef : 0.0)
                == ((has(oldSelf.algorithm) && has(oldSelf.algorithm.entropyCoef)) ? oldSelf.algorithm.entropyCoef
                : 0.0))'
            - fieldPath: .algorithm.teacher
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.algorithm) && has(self.algorithm.teacher)) == (has(oldSelf.algorithm) && has(oldSelf.algorithm.teacher))
                && (!(has(self.algorithm) && has(self.algorithm.teacher)) || self.algorithm.teacher == oldSelf.algorithm.teacher))
            - fieldPath: .algorithm.critic
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.algorithm) && has(self.algorithm.critic)) == (has(oldSelf.algorithm) && has(oldSelf.algorithm.critic))
                && (!(has(self.algorithm) && has(self.algorithm.critic)) || self.algorithm.critic == oldSelf.algorithm.critic))
            - fieldPath: .training.promptsPerStep
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.promptsPerStep)) ? self.training.promptsPerStep :
                32) == ((has(oldSelf.training) && has(oldSelf.training.promptsPerStep)) ? oldSelf.training.promptsPerStep
                : 32))'
            - fieldPath: .training.learningRate
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.learningRate)) ? self.training.learningRate : 1e-06)
                == ((has(oldSelf.training) && has(oldSelf.training.learningRate)) ? oldSelf.training.learningRate
                : 1e-06))'
            - fieldPath: .training.warmupSteps
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.warmupSteps)) ? self.training.warmupSteps : 0) ==
                ((has(oldSelf.training) && has(oldSelf.training.warmupSteps)) ? oldSelf.training.warmupSteps : 0))'
            - fieldPath: .training.schedule
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.schedule)) ? self.training.schedule : ''constant'')
                == ((has(oldSelf.training) && has(oldSelf.training.schedule)) ? oldSelf.training.schedule : ''constant''))'
            - fieldPath: .training.optimizer
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.optimizer)) ? self.training.optimizer : ''adamw'')
                == ((has(oldSelf.training) && has(oldSelf.training.optimizer)) ? oldSelf.training.optimizer : ''adamw''))'
            - fieldPath: .training.lora
              message: cannot change once the run exists
              rule: (has(self.training) && has(self.training.lora)) == (has(oldSelf.training) && has(oldSelf.training.lora))
                && (!(has(self.training) && has(self.training.lora)) || self.training.lora == oldSelf.training.lora)
            - fieldPath: .training.startFrom
              message: cannot change once the run exists
              rule: (has(self.training) && has(self.training.startFrom)) == (has(oldSelf.training) && has(oldSelf.training.startFrom))
                && (!(has(self.training) && has(self.training.startFrom)) || self.training.startFrom == oldSelf.training.startFrom)
            - fieldPath: .training.skipSolvedAfter
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.training) && has(self.training.skipSolvedAfter)) == (has(oldSelf.training) && has(oldSelf.training.skipSolvedAfter))
                && (!(has(self.training) && has(self.training.skipSolvedAfter)) || self.training.skipSolvedAfter
                == oldSelf.training.skipSolvedAfter))
            - fieldPath: .training.weightDecay
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.weightDecay)) ? self.training.weightDecay : 0.0) ==
                ((has(oldSelf.training) && has(oldSelf.training.weightDecay)) ? oldSelf.training.weightDecay : 0.0))'
            - fieldPath: .training.maxGradNorm
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.maxGradNorm)) ? self.training.maxGradNorm : 1.0) ==
                ((has(oldSelf.training) && has(oldSelf.training.maxGradNorm)) ? oldSelf.training.maxGradNorm : 1.0))'
            - fieldPath: .training.maxStaleness
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.maxStaleness)) ? self.training.maxStaleness : 1) ==
                ((has(oldSelf.training) && has(oldSelf.training.maxStaleness)) ? oldSelf.training.maxStaleness :
                1))'
            - fieldPath: .training.stragglers
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.stragglers)) ? self.training.stragglers : ''wait'')
                == ((has(oldSelf.training) && has(oldSelf.training.stragglers)) ? oldSelf.training.stragglers :
                ''wait''))'
            - fieldPath: .training.sparePrompts
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.training) && has(self.training.sparePrompts)) == (has(oldSelf.training) && has(oldSelf.training.sparePrompts))
                && (!(has(self.training) && has(self.training.sparePrompts)) || self.training.sparePrompts == oldSelf.training.sparePrompts))'
            - fieldPath: .training.gpus
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.training) && has(self.training.gpus)) == (has(oldSelf.training) && has(oldSelf.training.gpus))
                && (!(has(self.training) && has(self.training.gpus)) || self.training.gpus == oldSelf.training.gpus))'
            - fieldPath: .training.nodes
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.nodes)) ? self.training.nodes : 1) == ((has(oldSelf.training)
                && has(oldSelf.training.nodes)) ? oldSelf.training.nodes : 1))'
            - fieldPath: .training.sharding
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.sharding)) ? self.training.sharding : ''full'') ==
                ((has(oldSelf.training) && has(oldSelf.training.sharding)) ? oldSelf.training.sharding : ''full''))'
            - fieldPath: .training.microBatchTokens
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.training) && has(self.training.microBatchTokens)) == (has(oldSelf.training) && has(oldSelf.training.microBatchTokens))
                && (!(has(self.training) && has(self.training.microBatchTokens)) || self.training.microBatchTokens
                == oldSelf.training.microBatchTokens))'
            - fieldPath: .training.gradientCheckpointing
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.training) && has(self.training.gradientCheckpointing)) ? self.training.gradientCheckpointing
                : false) == ((has(oldSelf.training) && has(oldSelf.training.gradientCheckpointing)) ? oldSelf.training.gradientCheckpointing
                : false))'
            - fieldPath: .inference.engine
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.inference) && has(self.inference.engine)) ? self.inference.engine : ''auto'') ==
                ((has(oldSelf.inference) && has(oldSelf.inference.engine)) ? oldSelf.inference.engine : ''auto''))'
            - fieldPath: .inference.replicas
              message: with queueName, can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || !has(self.queueName) || (((has(self.inference) && has(self.inference.replicas)) ? self.inference.replicas
                : 1) == ((has(oldSelf.inference) && has(oldSelf.inference.replicas)) ? oldSelf.inference.replicas
                : 1))'
            - fieldPath: .inference.gpus
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) == ((has(oldSelf.inference)
                && has(oldSelf.inference.gpus)) ? oldSelf.inference.gpus : 0))'
            - fieldPath: .inference.dataParallel
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.inference) && has(self.inference.dataParallel)) ? self.inference.dataParallel : 1)
                == ((has(oldSelf.inference) && has(oldSelf.inference.dataParallel)) ? oldSelf.inference.dataParallel
                : 1))'
            - fieldPath: .inference.maxModelLen
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.inference) && has(self.inference.maxModelLen)) == (has(oldSelf.inference) && has(oldSelf.inference.maxModelLen))
                && (!(has(self.inference) && has(self.inference.maxModelLen)) || self.inference.maxModelLen == oldSelf.inference.maxModelLen))'
            - fieldPath: .inference.gpuMemoryUtilization
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.inference) && has(self.inference.gpuMemoryUtilization)) == (has(oldSelf.inference)
                && has(oldSelf.inference.gpuMemoryUtilization)) && (!(has(self.inference) && has(self.inference.gpuMemoryUtilization))
                || self.inference.gpuMemoryUtilization == oldSelf.inference.gpuMemoryUtilization))'
            - fieldPath: .inference.scheduler
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.inference) && has(self.inference.scheduler)) ? self.inference.scheduler : ''bundling'')
                == ((has(oldSelf.inference) && has(oldSelf.inference.scheduler)) ? oldSelf.inference.scheduler :
                ''bundling''))'
            - fieldPath: .inference.extraArgs
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.inference) && has(self.inference.extraArgs)) == (has(oldSelf.inference) && has(oldSelf.inference.extraArgs))
                && (!(has(self.inference) && has(self.inference.extraArgs)) || self.inference.extraArgs == oldSelf.inference.extraArgs))'
            - fieldPath: .env.replicas
              message: with queueName, can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || !has(self.queueName) || (((has(self.env) && has(self.env.replicas)) ? self.env.replicas : 1)
                == ((has(oldSelf.env) && has(oldSelf.env.replicas)) ? oldSelf.env.replicas : 1))'
            - fieldPath: .env.rewardTimeoutSeconds
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.env) && has(self.env.rewardTimeoutSeconds)) ? self.env.rewardTimeoutSeconds : 300.0)
                == ((has(oldSelf.env) && has(oldSelf.env.rewardTimeoutSeconds)) ? oldSelf.env.rewardTimeoutSeconds
                : 300.0))'
            - fieldPath: .env.rewardRetries
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.env) && has(self.env.rewardRetries)) ? self.env.rewardRetries : 2) == ((has(oldSelf.env)
                && has(oldSelf.env.rewardRetries)) ? oldSelf.env.rewardRetries : 2))'
            - fieldPath: .env.onFault
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.env) && has(self.env.onFault)) ? self.env.onFault : ''fail'') == ((has(oldSelf.env)
                && has(oldSelf.env.onFault)) ? oldSelf.env.onFault : ''fail''))'
            - fieldPath: .env.processes
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.env) && has(self.env.processes)) == (has(oldSelf.env) && has(oldSelf.env.processes))
                && (!(has(self.env) && has(self.env.processes)) || self.env.processes == oldSelf.env.processes))'
            - fieldPath: .env.packages
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.env) && has(self.env.packages)) == (has(oldSelf.env) && has(oldSelf.env.packages))
                && (!(has(self.env) && has(self.env.packages)) || self.env.packages == oldSelf.env.packages))'
            - fieldPath: .sandbox
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.sandbox)) == (has(oldSelf.sandbox)) && (!(has(self.sandbox)) || self.sandbox == oldSelf.sandbox))'
            - fieldPath: .scorer.gpus
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.scorer) && has(self.scorer.gpus)) ? self.scorer.gpus : 0) == ((has(oldSelf.scorer)
                && has(oldSelf.scorer.gpus)) ? oldSelf.scorer.gpus : 0))'
            - fieldPath: .weightSync.mode
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.weightSync) && has(self.weightSync.mode)) ? self.weightSync.mode : ''auto'') == ((has(oldSelf.weightSync)
                && has(oldSelf.weightSync.mode)) ? oldSelf.weightSync.mode : ''auto''))'
            - fieldPath: .weightSync.sleep
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.weightSync) && has(self.weightSync.sleep)) ? self.weightSync.sleep : false) == ((has(oldSelf.weightSync)
                && has(oldSelf.weightSync.sleep)) ? oldSelf.weightSync.sleep : false))'
            - fieldPath: .weightSync.pause
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.weightSync) && has(self.weightSync.pause)) ? self.weightSync.pause : false) == ((has(oldSelf.weightSync)
                && has(oldSelf.weightSync.pause)) ? oldSelf.weightSync.pause : false))'
            - fieldPath: .weightSync.restart
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.weightSync) && has(self.weightSync.restart)) ? self.weightSync.restart : false) ==
                ((has(oldSelf.weightSync) && has(oldSelf.weightSync.restart)) ? oldSelf.weightSync.restart : false))'
            - fieldPath: .weightSync.keepCaches
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.weightSync) && has(self.weightSync.keepCaches)) ? self.weightSync.keepCaches : false)
                == ((has(oldSelf.weightSync) && has(oldSelf.weightSync.keepCaches)) ? oldSelf.weightSync.keepCaches
                : false))'
            - fieldPath: .checkpoint.everySteps
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.checkpoint) && has(self.checkpoint.everySteps)) ? self.checkpoint.everySteps : 50)
                == ((has(oldSelf.checkpoint) && has(oldSelf.checkpoint.everySteps)) ? oldSelf.checkpoint.everySteps
                : 50))'
            - fieldPath: .checkpoint.everyMinutes
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.checkpoint) && has(self.checkpoint.everyMinutes)) ? self.checkpoint.everyMinutes
                : 15.0) == ((has(oldSelf.checkpoint) && has(oldSelf.checkpoint.everyMinutes)) ? oldSelf.checkpoint.everyMinutes
                : 15.0))'
            - fieldPath: .checkpoint.keep
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.checkpoint) && has(self.checkpoint.keep)) ? self.checkpoint.keep : 2) == ((has(oldSelf.checkpoint)
                && has(oldSelf.checkpoint.keep)) ? oldSelf.checkpoint.keep : 2))'
            - fieldPath: .evaluation.everySteps
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.evaluation) && has(self.evaluation.everySteps)) ? self.evaluation.everySteps : 50)
                == ((has(oldSelf.evaluation) && has(oldSelf.evaluation.everySteps)) ? oldSelf.evaluation.everySteps
                : 50))'
            - fieldPath: .evaluation.samples
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: '(has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.evaluation) && has(self.evaluation.samples)) ? self.evaluation.samples : 1) == ((has(oldSelf.evaluation)
                && has(oldSelf.evaluation.samples)) ? oldSelf.evaluation.samples : 1))'
            - fieldPath: .evaluation.temperature
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.evaluation) && has(self.evaluation.temperature)) == (has(oldSelf.evaluation) && has(oldSelf.evaluation.temperature))
                && (!(has(self.evaluation) && has(self.evaluation.temperature)) || self.evaluation.temperature ==
                oldSelf.evaluation.temperature))
            - fieldPath: .evaluation.maxTokens
              message: cannot change once the run exists, unless you submit it with --accept-changes
              rule: (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.evaluation) && has(self.evaluation.maxTokens)) == (has(oldSelf.evaluation) && has(oldSelf.evaluation.maxTokens))
                && (!(has(self.evaluation) && has(self.evaluation.maxTokens)) || self.evaluation.maxTokens == oldSelf.evaluation.maxTokens))
            - fieldPath: .evaluation.passAt
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.evaluation) && has(self.evaluation.passAt)) == (has(oldSelf.evaluation) && has(oldSelf.evaluation.passAt))
                && (!(has(self.evaluation) && has(self.evaluation.passAt)) || self.evaluation.passAt == oldSelf.evaluation.passAt))'
            - fieldPath: .evaluation.passReward
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.evaluation) && has(self.evaluation.passReward)) ? self.evaluation.passReward : 1.0)
                == ((has(oldSelf.evaluation) && has(oldSelf.evaluation.passReward)) ? oldSelf.evaluation.passReward
                : 1.0))'
            - fieldPath: .evaluation.keepBest
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.evaluation) && has(self.evaluation.keepBest)) ? self.evaluation.keepBest : false)
                == ((has(oldSelf.evaluation) && has(oldSelf.evaluation.keepBest)) ? oldSelf.evaluation.keepBest
                : false))'
            - fieldPath: .watchdog.silenceSeconds
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.watchdog) && has(self.watchdog.silenceSeconds)) ? self.watchdog.silenceSeconds :
                20.0) == ((has(oldSelf.watchdog) && has(oldSelf.watchdog.silenceSeconds)) ? oldSelf.watchdog.silenceSeconds
                : 20.0))'
            - fieldPath: .watchdog.frozenSeconds
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.watchdog) && has(self.watchdog.frozenSeconds)) ? self.watchdog.frozenSeconds : 300)
                == ((has(oldSelf.watchdog) && has(oldSelf.watchdog.frozenSeconds)) ? oldSelf.watchdog.frozenSeconds
                : 300))'
            - fieldPath: .watchdog.stallSeconds
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.watchdog) && has(self.watchdog.stallSeconds)) ? self.watchdog.stallSeconds : 1800.0)
                == ((has(oldSelf.watchdog) && has(oldSelf.watchdog.stallSeconds)) ? oldSelf.watchdog.stallSeconds
                : 1800.0))'
            - fieldPath: .watchdog.logprobGap
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.watchdog) && has(self.watchdog.logprobGap)) ? self.watchdog.logprobGap : 0.1) ==
                ((has(oldSelf.watchdog) && has(oldSelf.watchdog.logprobGap)) ? oldSelf.watchdog.logprobGap : 0.1))'
            - fieldPath: .tracking.wandb
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || ((has(self.tracking) && has(self.tracking.wandb)) == (has(oldSelf.tracking) && has(oldSelf.tracking.wandb))
                && (!(has(self.tracking) && has(self.tracking.wandb)) || self.tracking.wandb == oldSelf.tracking.wandb))'
            - fieldPath: .tracking.tensorboard
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.tracking) && has(self.tracking.tensorboard)) ? self.tracking.tensorboard : false)
                == ((has(oldSelf.tracking) && has(oldSelf.tracking.tensorboard)) ? oldSelf.tracking.tensorboard
                : false))'
            - fieldPath: .tracking.logs
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (has(self.acceptChanges) && (!has(oldSelf.acceptChanges) || self.acceptChanges != oldSelf.acceptChanges))
                || (((has(self.tracking) && has(self.tracking.logs)) ? self.tracking.logs : ''text'') == ((has(oldSelf.tracking)
                && has(oldSelf.tracking.logs)) ? oldSelf.tracking.logs : ''text''))'
            - fieldPath: .checkSync
              message: cannot change once the run exists
              rule: (has(self.checkSync)) == (has(oldSelf.checkSync)) && (!(has(self.checkSync)) || self.checkSync
                == oldSelf.checkSync)
            - fieldPath: .evaluateOnly
              message: cannot change once the run exists
              rule: (has(self.evaluateOnly)) == (has(oldSelf.evaluateOnly)) && (!(has(self.evaluateOnly)) || self.evaluateOnly
                == oldSelf.evaluateOnly)
            - fieldPath: .training.steps
              message: can only be raised
              rule: '((has(self.training) && has(self.training.steps)) ? self.training.steps : 200) >= ((has(oldSelf.training)
                && has(oldSelf.training.steps)) ? oldSelf.training.steps : 200)'
            - fieldPath: .training.nodes
              message: the run's volume was made for one node; resume it as a new run on a ReadWriteMany claim
              rule: '((has(self.training) && has(self.training.nodes)) ? self.training.nodes : 1) == 1 || ((has(oldSelf.training)
                && has(oldSelf.training.nodes)) ? oldSelf.training.nodes : 1) > 1 || (has(self.storage) && has(self.storage.existingClaim))'
          status:
            properties:
              phase:
                maxLength: 32
                type: string
                description: What the trainer is doing.
              step:
                minimum: 0
                type: integer
                description: The last step trained.
                maximum: 2147483647
              committed:
                minimum: 0
                type: integer
                description: The furthest step that a checkpoint has held.
                maximum: 2147483647
              reward:
                type: number
                description: The mean reward of that step.
              tokensPerSecond:
                type: number
                description: Completion tokens trained each second.
              completionLength:
                type: number
                description: The mean number of tokens in a completion of that step.
              truncatedFraction:
                type: number
                description: The share of those completions that were cut off.
              logprobDiff:
                type: number
                description: The mean gap between the samplers' logprobs and the trainer's.
              secondsLeft:
                type: number
                description: The time to the last step, at the pace of the recent ones.
              timeouts:
                minimum: 0
                type: integer
                description: The number of times that a reward or an agent has timed out since the rollout API started.
                maximum: 2147483647
              evalBefore:
                type: number
                description: Mean reward on the held-out rows before training.
              evalAfter:
                type: number
                description: Mean reward on the held-out rows after training.
              alarms:
                items:
                  properties:
                    type:
                      enum:
                      - SamplerDrift
                      - NotLearning
                      - TrackerFailing
                      type: string
                    reason:
                      pattern: ^[A-Za-z]{1,64}$
                      type: string
                    message:
                      maxLength: 500
                      type: string
                  required:
                  - type
                  - reason
                  - message
                  type: object
                maxItems: 8
                type: array
                description: What is wrong with a run that still goes on.
              state:
                enum:
                - Pending
                - Queued
                - Starting
                - Running
                - Restarting
                - Suspending
                - Suspended
                - Complete
                - Failed
                type: string
              reason:
                type: string
                description: Why the run is in this state, in one word.
              message:
                type: string
                description: Why the run is in this state, in a sentence.
              observedGeneration:
                type: integer
              conditions:
                items:
                  properties:
                    type:
                      description: '`Complete` or `Failed`, which only `acceptChanges` undoes, or `Suspended`, or
                        the type of an alarm.'
                      type: string
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                type: array
              startTime:
                format: date-time
                type: string
                description: The run's creation or last resume; unset while it is suspended.
              completionTime:
                format: date-time
                type: string
                description: When it completed or failed.
              replicas:
                description: 'The number of inference pods that exist. A replica that shares the trainer''s GPU
                  has no pod of its own. Default: 0.'
                type: integer
              selector:
                type: string
                description: The label selector of those pods, for an autoscaler.
              restarts:
                description: 'The number of crashes after which a pod was restarted, in the whole run. Default:
                  0.'
                type: integer
              restartsSinceCheckpoint:
                description: 'Those of them since `committed` last rose. They count against `backoffLimit`. Default:
                  0.'
                type: integer
              failures:
                description: The last failure of each pod that has had one.
                items:
                  properties:
                    pod:
                      type: string
                    uid:
                      type: string
                    reason:
                      description: '`RoleFailed`, `OutOfMemory`, `Crashed` or `Disrupted`.'
                      type: string
                    message:
                      description: The role's own last error line, where it left one.
                      type: string
                    time:
                      format: date-time
                      type: string
                  required:
                  - pod
                  - uid
                  - reason
                  - message
                  - time
                  type: object
                type: array
              images:
                properties:
                  cpu:
                    type: string
                  gpu:
                    type: string
                required:
                - cpu
                - gpu
                type: object
                description: The operator's default images at `startTime`. An upgrade of the operator does not change
                  them.
              outputs:
                properties:
                  claim:
                    type: string
                  folder:
                    type: string
                  retained:
                    description: Whether the claim would outlive the run.
                    type: boolean
                  image:
                    description: The image of the pod that `grpo download` starts to read the claim. The next three
                      fields also apply to it.
                    type: string
                  userId:
                    type: integer
                  imagePullSecrets:
                    items:
                      properties:
                        name:
                          description: An object in the run's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  tolerations:
                    items:
                      properties:
                        key:
                          type: string
                          description: The taint's key.
                        operator:
                          enum:
                          - Equal
                          - Exists
                          type: string
                          description: Whether the value has to match.
                        value:
                          type: string
                          description: The taint's value.
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                          description: The taint's effect.
                        tolerationSeconds:
                          type: integer
                          description: How long the pod stays after a `NoExecute` taint appears.
                      type: object
                    type: array
                required:
                - claim
                - folder
                - retained
                - image
                type: object
                description: Where the outputs are.
              acceptedChanges:
                type: string
                description: The last `spec.acceptChanges` for which the pods were restarted.
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 40 lower-case letters, digits and hyphens, and start with a letter
          rule: size(self.metadata.name) <= 40 && self.metadata.name.matches('^[a-z][a-z0-9-]*$')
        - fieldPath: .spec.training.steps
          message: the run has finished; to train further, submit it with --accept-changes
          rule: '!(has(oldSelf.status) && has(oldSelf.status.completionTime)) || (has(self.spec.acceptChanges) &&
            (!has(oldSelf.spec.acceptChanges) || self.spec.acceptChanges != oldSelf.spec.acceptChanges)) || ((has(self.spec.training)
            && has(self.spec.training.steps)) ? self.spec.training.steps : 200) == ((has(oldSelf.spec.training)
            && has(oldSelf.spec.training.steps)) ? oldSelf.spec.training.steps : 200)'
        description: Trains a language model with GRPO.
