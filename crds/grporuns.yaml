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
                description: 'How many crashed roles are restarted before the run fails. `grpo run` honours it too.
                  Default: 3.'
                maximum: 2147483647
                minimum: 0
                type: integer
              activeDeadlineSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: Fails the run this long after its creation or last resume, waiting included.
              startupDeadlineSeconds:
                description: 'How long a pod on a node may take to start its container, and then again to load its
                  model. Default: 1800.'
                maximum: 86400
                minimum: 1
                type: integer
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: Deletes the run this long after it finishes, and with it the outputs, unless `storage`
                  keeps them.
              storage:
                properties:
                  size:
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                    description: The size of the outputs' volume. Unset, it follows from `checkpoint.keep` and the
                      parameter count in the model's name, such as `1.5B`; without one it is 100Gi.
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
                      but for its checkpoints. Credentials come from the trainer's environment.
                type: object
                description: Where else the outputs go.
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
                        description: As in a container.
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
                          to these.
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
                          `gpuResource`.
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
                        description: As in a pod.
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
                                  description: Unset, the node's disk.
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
                        description: Where they appear.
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
                        description: For its pull secrets and cloud identity. Its Kubernetes token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: As in a pod.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: Time to stop in. Unset, 120 for the trainer, which writes a checkpoint, and
                          10 for the others.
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
                        description: As in a container.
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
                          to these.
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
                          `gpuResource`.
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
                        description: As in a pod.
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
                                  description: Unset, the node's disk.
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
                        description: Where they appear.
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
                        description: For its pull secrets and cloud identity. Its Kubernetes token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: As in a pod.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: Time to stop in. Unset, 120 for the trainer, which writes a checkpoint, and
                          10 for the others.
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
                        description: As in a container.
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
                          to these.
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
                          `gpuResource`.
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
                        description: As in a pod.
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
                                  description: Unset, the node's disk.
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
                        description: Where they appear.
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
                        description: For its pull secrets and cloud identity. Its Kubernetes token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: As in a pod.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: Time to stop in. Unset, 120 for the trainer, which writes a checkpoint, and
                          10 for the others.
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
                        description: As in a container.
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
                          to these.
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
                          `gpuResource`.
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
                        description: As in a pod.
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
                                  description: Unset, the node's disk.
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
                        description: Where they appear.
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
                        description: For its pull secrets and cloud identity. Its Kubernetes token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: As in a pod.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: Time to stop in. Unset, 120 for the trainer, which writes a checkpoint, and
                          10 for the others.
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
                        description: As in a container.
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
                          to these.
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
                          `gpuResource`.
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
                        description: As in a pod.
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
                                  description: Unset, the node's disk.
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
                        description: Where they appear.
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
                        description: For its pull secrets and cloud identity. Its Kubernetes token is never mounted.
                      priorityClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: As in a pod.
                      runtimeClassName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Usually `nvidia`, where the default runtime does not expose GPUs.
                      terminationGracePeriodSeconds:
                        maximum: 86400
                        minimum: 1
                        type: integer
                        description: Time to stop in. Unset, 120 for the trainer, which writes a checkpoint, and
                          10 for the others.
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
                    description: For the trainer.
                type: object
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
                required:
                - name
                type: object
                description: The model to train.
              environments:
                description: The tasks. A batch takes its prompts from each in turn.
                items:
                  properties:
                    name:
                      description: Names the environment in the outputs.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                      type: string
                    dataset:
                      properties:
                        path:
                          description: 'A JSONL file: a key of `files`, or a path, which `grpo run` resolves against
                            the spec''s folder.'
                          maxLength: 1024
                          minLength: 1
                          type: string
                        promptField:
                          description: 'The column that holds the prompt: a string, or a list of chat messages.
                            Default: "prompt".'
                          maxLength: 256
                          minLength: 1
                          type: string
                        answerField:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The column that rewards get as `solution`. Unset, it is `solution` or `answer`
                            if there is one.
                      required:
                      - path
                      type: object
                      description: The rows to train on.
                    evalDataset:
                      properties:
                        path:
                          description: 'A JSONL file: a key of `files`, or a path, which `grpo run` resolves against
                            the spec''s folder.'
                          maxLength: 1024
                          minLength: 1
                          type: string
                        promptField:
                          description: 'The column that holds the prompt: a string, or a list of chat messages.
                            Default: "prompt".'
                          maxLength: 256
                          minLength: 1
                          type: string
                        answerField:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The column that rewards get as `solution`. Unset, it is `solution` or `answer`
                            if there is one.
                      required:
                      - path
                      type: object
                      description: Held-out rows, evaluated before, during and after training.
                    rewards:
                      description: What scores a completion.
                      items:
                        properties:
                          builtin:
                            type: string
                            description: A built-in reward. `math` is 1 if the completion's final answer equals
                              the row's, and 0 if not.
                            enum:
                            - math
                          function:
                            maxLength: 1024
                            pattern: ^.+:[A-Za-z_][A-Za-z0-9_]*$
                            type: string
                            description: Your own function, as `file.py:name` or `package.module:name`.
                          weight:
                            description: 'A completion''s reward is the weighted sum over the environment''s rewards.
                              Default: 1.0.'
                            type: number
                          input:
                            description: 'The form in which the function gets prompts and completions. `auto` follows
                              the row''s prompt. Default: "auto".'
                            enum:
                            - auto
                            - text
                            - messages
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of builtin, function
                          rule: '[has(self.builtin), has(self.function)].exists_one(present, present)'
                      maxItems: 16
                      minItems: 1
                      type: array
                    systemPrompt:
                      maxLength: 65536
                      type: string
                      description: A system message for every prompt that does not bring its own.
                    chatTemplate:
                      description: 'Whether a string prompt goes through the model''s chat template, as one user
                        message. Default: true.'
                      type: boolean
                  required:
                  - name
                  - dataset
                  - rewards
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .systemPrompt
                    message: 'has no effect with chatTemplate: false'
                    rule: '!has(self.systemPrompt) || !has(self.chatTemplate) || self.chatTemplate'
                maxItems: 32
                minItems: 1
                type: array
              files:
                description: Small text files that travel with the run, by relative path; 700 KiB in all.
                maxProperties: 256
                type: object
                additionalProperties:
                  type: string
              seed:
                description: 'Decides the order of the rows and every sample''s random numbers. Default: 0.'
                minimum: 0
                type: integer
              sampling:
                properties:
                  groupSize:
                    description: 'Completions sampled for each prompt. Default: 8.'
                    maximum: 256
                    minimum: 2
                    type: integer
                  maxTokens:
                    description: 'The longest completion, in tokens. Default: 512.'
                    maximum: 131072
                    minimum: 1
                    type: integer
                  temperature:
                    description: 'Applied by the sampler and the trainer alike. Top-p and top-k are off: they would
                      bias the ratio. Default: 1.0.'
                    maximum: 10
                    minimum: 0.01
                    type: number
                type: object
                description: How completions are sampled.
              algorithm:
                properties:
                  loss:
                    description: 'How the clipped loss is averaged: over the batch''s tokens (`dapo`), over each
                      completion and then over completions (`grpo`), or over completions times `maxTokens` (`dr_grpo`).
                      Default: "dapo".'
                    enum:
                    - dapo
                    - grpo
                    - dr_grpo
                    type: string
                  clip:
                    description: 'The ratio of the trainer''s probability to the sampler''s is clipped to 1 plus
                      or minus this. Default: 0.2.'
                    exclusiveMaximum: true
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                    maximum: 1
                  klCoef:
                    description: 'The weight of a KL term against the starting model. Default: 0.0.'
                    minimum: 0
                    type: number
                type: object
                description: The loss.
              training:
                properties:
                  steps:
                    description: 'Optimizer steps in all. Raise it to train a run further. Default: 200.'
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  promptsPerStep:
                    description: 'Groups in a step''s batch. Default: 32.'
                    maximum: 4096
                    minimum: 1
                    type: integer
                  learningRate:
                    description: 'Constant over the run. With `lora` the default is ten times as large. Default:
                      1e-06.'
                    exclusiveMinimum: true
                    maximum: 1
                    type: number
                    minimum: 0
                  optimizer:
                    description: 'Its state and the master weights are fp32. Default: "adamw".'
                    type: string
                    enum:
                    - adamw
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
                        description: Linear modules by their last name, such as `q_proj`. Unset, all but the output
                          head.
                    type: object
                    description: Trains an adapter, and leaves the model's own weights frozen. `{}` takes the defaults.
                  weightDecay:
                    description: 'AdamW''s decoupled weight decay. Default: 0.0.'
                    minimum: 0
                    type: number
                  maxGradNorm:
                    description: 'The gradient is scaled down to this norm. Default: 1.0.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                  maxStaleness:
                    description: 'How many steps old a sample''s weights may be. 0 is on-policy; 1 samples while
                      the trainer works. Default: 1.'
                    maximum: 16
                    minimum: 0
                    type: integer
                  gpus:
                    maximum: 16
                    minimum: 0
                    type: integer
                    description: The trainer's GPUs; 0 trains on the CPU. Unset, 1, or 0 under `grpo run` on a machine
                      without one.
                  microBatchTokens:
                    minimum: 1
                    type: integer
                    description: Tokens in one forward pass, to bound memory; a sample is never split. Unset, 8192,
                      or 1024 on a CPU.
                  gradientCheckpointing:
                    description: 'Computes each layer again in the backward pass instead of keeping its activations.
                      Default: false.'
                    type: boolean
                type: object
                description: The trainer.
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
                    description: 'Inference servers. Default: 1.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  gpus:
                    description: 'A replica''s tensor-parallel size. 0 shares the trainer''s device. Default: 0.'
                    maximum: 16
                    minimum: 0
                    type: integer
                  dataParallel:
                    description: 'Copies of the model within a replica; it multiplies `gpus`. Default: 1.'
                    maximum: 16
                    minimum: 1
                    type: integer
                  maxModelLen:
                    minimum: 2
                    type: integer
                    description: The most tokens of prompt and completion together. Unset, the longest prompt plus
                      `maxTokens`.
                  gpuMemoryUtilization:
                    exclusiveMinimum: true
                    maximum: 1
                    type: number
                    description: vLLM's share of the GPU's memory. Unset, it follows from the batch and the layout.
                    minimum: 0
                  extraArgs:
                    description: More arguments for `vllm serve`, one an item. Flags that the run sets itself are
                      refused. The transformers engine ignores them.
                    items:
                      type: string
                    maxItems: 128
                    type: array
                type: object
                description: The samplers.
              env:
                properties:
                  replicas:
                    description: 'Env workers. Each serves every environment. Default: 1.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  rewardTimeoutSeconds:
                    description: 'How long one reward may take over one group before the run fails. Default: 300.0.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                type: object
                description: The workers that sample and score groups.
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
                type: object
                description: How new weights reach the samplers.
              checkpoint:
                properties:
                  everySteps:
                    description: 'Steps between checkpoints. The last step and a stop by signal are saved too. Default:
                      50.'
                    minimum: 1
                    type: integer
                  everyMinutes:
                    description: 'A step that ends this long after the last checkpoint is saved too. Default: 15.0.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                  keep:
                    description: 'How many of the newest checkpoints stay on disk. Default: 2.'
                    minimum: 1
                    type: integer
                type: object
                description: When the run is saved.
              evaluation:
                properties:
                  everySteps:
                    description: 'Steps between evaluations, besides those before the first step and after the last.
                      Default: 50.'
                    minimum: 1
                    type: integer
                type: object
                description: When the held-out rows are evaluated.
              checkSync:
                properties:
                  rounds:
                    description: 'How often a layer is changed, synced, and checked through the replicas'' logprobs.
                      Default: 20.'
                    maximum: 1000
                    minimum: 1
                    type: integer
                type: object
                description: Tests the weight sync instead of training, as `grpo check-sync` does. `{}` takes the
                  defaults.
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
            - fieldPath: .inference.gpus
              message: must be at least 1 beside a trainer on several GPUs
              rule: '!((((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) == 0 && ((has(self.training)
                && has(self.training.gpus)) ? self.training.gpus : 1) > 0) && ((has(self.training) && has(self.training.gpus))
                ? self.training.gpus : 1) > 1)'
            - fieldPath: .inference.gpus
              message: must be 0 beside a trainer on the CPU
              rule: '!(((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) > 0 && ((has(self.training)
                && has(self.training.gpus)) ? self.training.gpus : 1) == 0)'
            - fieldPath: .inference.replicas
              message: only one replica can share the trainer's GPU; set inference.gpus
              rule: '!((((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) == 0 && ((has(self.training)
                && has(self.training.gpus)) ? self.training.gpus : 1) > 0) && ((has(self.inference) && has(self.inference.replicas))
                ? self.inference.replicas : 1) > 1)'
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
                false) || ((has(self.storage) && has(self.storage.modelCacheClaim)) == (has(oldSelf.storage) &&
                has(oldSelf.storage.modelCacheClaim)) && (!(has(self.storage) && has(self.storage.modelCacheClaim))
                || self.storage.modelCacheClaim == oldSelf.storage.modelCacheClaim))'
            - fieldPath: .output.url
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || ((has(self.output) && has(self.output.url)) == (has(oldSelf.output) && has(oldSelf.output.url))
                && (!(has(self.output) && has(self.output.url)) || self.output.url == oldSelf.output.url))'
            - fieldPath: .pods
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || ((has(self.pods)) == (has(oldSelf.pods)) && (!(has(self.pods)) || self.pods == oldSelf.pods))'
            - fieldPath: .queueName
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || ((has(self.queueName)) == (has(oldSelf.queueName)) && (!(has(self.queueName)) || self.queueName
                == oldSelf.queueName))'
            - fieldPath: .model.name
              message: cannot change once the run exists
              rule: (has(self.model) && has(self.model.name)) == (has(oldSelf.model) && has(oldSelf.model.name))
                && (!(has(self.model) && has(self.model.name)) || self.model.name == oldSelf.model.name)
            - fieldPath: .model.revision
              message: cannot change once the run exists
              rule: (has(self.model) && has(self.model.revision)) == (has(oldSelf.model) && has(oldSelf.model.revision))
                && (!(has(self.model) && has(self.model.revision)) || self.model.revision == oldSelf.model.revision)
            - fieldPath: .environments
              message: cannot change once the run exists
              rule: (has(self.environments)) == (has(oldSelf.environments)) && (!(has(self.environments)) || self.environments
                == oldSelf.environments)
            - fieldPath: .files
              message: cannot change once the run exists
              rule: (has(self.files)) == (has(oldSelf.files)) && (!(has(self.files)) || self.files == oldSelf.files)
            - fieldPath: .seed
              message: cannot change once the run exists
              rule: '((has(self.seed)) ? self.seed : 0) == ((has(oldSelf.seed)) ? oldSelf.seed : 0)'
            - fieldPath: .sampling.groupSize
              message: cannot change once the run exists
              rule: (has(self.sampling) && has(self.sampling.groupSize)) == (has(oldSelf.sampling) && has(oldSelf.sampling.groupSize))
                && (!(has(self.sampling) && has(self.sampling.groupSize)) || self.sampling.groupSize == oldSelf.sampling.groupSize)
            - fieldPath: .sampling.maxTokens
              message: cannot change once the run exists
              rule: '((has(self.sampling) && has(self.sampling.maxTokens)) ? self.sampling.maxTokens : 512) == ((has(oldSelf.sampling)
                && has(oldSelf.sampling.maxTokens)) ? oldSelf.sampling.maxTokens : 512)'
            - fieldPath: .sampling.temperature
              message: cannot change once the run exists
              rule: '((has(self.sampling) && has(self.sampling.temperature)) ? self.sampling.temperature : 1.0)
                == ((has(oldSelf.sampling) && has(oldSelf.sampling.temperature)) ? oldSelf.sampling.temperature
                : 1.0)'
            - fieldPath: .algorithm.loss
              message: cannot change once the run exists
              rule: '((has(self.algorithm) && has(self.algorithm.loss)) ? self.algorithm.loss : ''dapo'') == ((has(oldSelf.algorithm)
                && has(oldSelf.algorithm.loss)) ? oldSelf.algorithm.loss : ''dapo'')'
            - fieldPath: .algorithm.clip
              message: cannot change once the run exists
              rule: '((has(self.algorithm) && has(self.algorithm.clip)) ? self.algorithm.clip : 0.2) == ((has(oldSelf.algorithm)
                && has(oldSelf.algorithm.clip)) ? oldSelf.algorithm.clip : 0.2)'
            - fieldPath: .algorithm.klCoef
              message: cannot change once the run exists
              rule: '((has(self.algorithm) && has(self.algorithm.klCoef)) ? self.algorithm.klCoef : 0.0) == ((has(oldSelf.algorithm)
                && has(oldSelf.algorithm.klCoef)) ? oldSelf.algorithm.klCoef : 0.0)'
            - fieldPath: .training.promptsPerStep
              message: cannot change once the run exists
              rule: '((has(self.training) && has(self.training.promptsPerStep)) ? self.training.promptsPerStep :
                32) == ((has(oldSelf.training) && has(oldSelf.training.promptsPerStep)) ? oldSelf.training.promptsPerStep
                : 32)'
            - fieldPath: .training.learningRate
              message: cannot change once the run exists
              rule: '((has(self.training) && has(self.training.learningRate)) ? self.training.learningRate : 1e-06)
                == ((has(oldSelf.training) && has(oldSelf.training.learningRate)) ? oldSelf.training.learningRate
                : 1e-06)'
            - fieldPath: .training.optimizer
              message: cannot change once the run exists
              rule: '((has(self.training) && has(self.training.optimizer)) ? self.training.optimizer : ''adamw'')
                == ((has(oldSelf.training) && has(oldSelf.training.optimizer)) ? oldSelf.training.optimizer : ''adamw'')'
            - fieldPath: .training.lora
              message: cannot change once the run exists
              rule: (has(self.training) && has(self.training.lora)) == (has(oldSelf.training) && has(oldSelf.training.lora))
                && (!(has(self.training) && has(self.training.lora)) || self.training.lora == oldSelf.training.lora)
            - fieldPath: .training.weightDecay
              message: cannot change once the run exists
              rule: '((has(self.training) && has(self.training.weightDecay)) ? self.training.weightDecay : 0.0)
                == ((has(oldSelf.training) && has(oldSelf.training.weightDecay)) ? oldSelf.training.weightDecay
                : 0.0)'
            - fieldPath: .training.maxGradNorm
              message: cannot change once the run exists
              rule: '((has(self.training) && has(self.training.maxGradNorm)) ? self.training.maxGradNorm : 1.0)
                == ((has(oldSelf.training) && has(oldSelf.training.maxGradNorm)) ? oldSelf.training.maxGradNorm
                : 1.0)'
            - fieldPath: .training.maxStaleness
              message: cannot change once the run exists
              rule: '((has(self.training) && has(self.training.maxStaleness)) ? self.training.maxStaleness : 1)
                == ((has(oldSelf.training) && has(oldSelf.training.maxStaleness)) ? oldSelf.training.maxStaleness
                : 1)'
            - fieldPath: .training.gpus
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || ((has(self.training) && has(self.training.gpus)) == (has(oldSelf.training) && has(oldSelf.training.gpus))
                && (!(has(self.training) && has(self.training.gpus)) || self.training.gpus == oldSelf.training.gpus))'
            - fieldPath: .training.microBatchTokens
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || ((has(self.training) && has(self.training.microBatchTokens)) == (has(oldSelf.training)
                && has(oldSelf.training.microBatchTokens)) && (!(has(self.training) && has(self.training.microBatchTokens))
                || self.training.microBatchTokens == oldSelf.training.microBatchTokens))'
            - fieldPath: .training.gradientCheckpointing
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (((has(self.training) && has(self.training.gradientCheckpointing)) ? self.training.gradientCheckpointing
                : false) == ((has(oldSelf.training) && has(oldSelf.training.gradientCheckpointing)) ? oldSelf.training.gradientCheckpointing
                : false))'
            - fieldPath: .inference.engine
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (((has(self.inference) && has(self.inference.engine)) ? self.inference.engine : ''auto'')
                == ((has(oldSelf.inference) && has(oldSelf.inference.engine)) ? oldSelf.inference.engine : ''auto''))'
            - fieldPath: .inference.replicas
              message: with queueName, can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || !has(self.queueName) || (((has(self.inference) && has(self.inference.replicas)) ? self.inference.replicas
                : 1) == ((has(oldSelf.inference) && has(oldSelf.inference.replicas)) ? oldSelf.inference.replicas
                : 1))'
            - fieldPath: .inference.gpus
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (((has(self.inference) && has(self.inference.gpus)) ? self.inference.gpus : 0) == ((has(oldSelf.inference)
                && has(oldSelf.inference.gpus)) ? oldSelf.inference.gpus : 0))'
            - fieldPath: .inference.dataParallel
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (((has(self.inference) && has(self.inference.dataParallel)) ? self.inference.dataParallel
                : 1) == ((has(oldSelf.inference) && has(oldSelf.inference.dataParallel)) ? oldSelf.inference.dataParallel
                : 1))'
            - fieldPath: .inference.maxModelLen
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || ((has(self.inference) && has(self.inference.maxModelLen)) == (has(oldSelf.inference) &&
                has(oldSelf.inference.maxModelLen)) && (!(has(self.inference) && has(self.inference.maxModelLen))
                || self.inference.maxModelLen == oldSelf.inference.maxModelLen))'
            - fieldPath: .inference.gpuMemoryUtilization
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || ((has(self.inference) && has(self.inference.gpuMemoryUtilization)) == (has(oldSelf.inference)
                && has(oldSelf.inference.gpuMemoryUtilization)) && (!(has(self.inference) && has(self.inference.gpuMemoryUtilization))
                || self.inference.gpuMemoryUtilization == oldSelf.inference.gpuMemoryUtilization))'
            - fieldPath: .inference.extraArgs
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || ((has(self.inference) && has(self.inference.extraArgs)) == (has(oldSelf.inference) &&
                has(oldSelf.inference.extraArgs)) && (!(has(self.inference) && has(self.inference.extraArgs)) ||
                self.inference.extraArgs == oldSelf.inference.extraArgs))'
            - fieldPath: .env.replicas
              message: with queueName, can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || !has(self.queueName) || (((has(self.env) && has(self.env.replicas)) ? self.env.replicas
                : 1) == ((has(oldSelf.env) && has(oldSelf.env.replicas)) ? oldSelf.env.replicas : 1))'
            - fieldPath: .env.rewardTimeoutSeconds
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (((has(self.env) && has(self.env.rewardTimeoutSeconds)) ? self.env.rewardTimeoutSeconds
                : 300.0) == ((has(oldSelf.env) && has(oldSelf.env.rewardTimeoutSeconds)) ? oldSelf.env.rewardTimeoutSeconds
                : 300.0))'
            - fieldPath: .weightSync.mode
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (((has(self.weightSync) && has(self.weightSync.mode)) ? self.weightSync.mode : ''auto'')
                == ((has(oldSelf.weightSync) && has(oldSelf.weightSync.mode)) ? oldSelf.weightSync.mode : ''auto''))'
            - fieldPath: .checkpoint.everySteps
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (((has(self.checkpoint) && has(self.checkpoint.everySteps)) ? self.checkpoint.everySteps
                : 50) == ((has(oldSelf.checkpoint) && has(oldSelf.checkpoint.everySteps)) ? oldSelf.checkpoint.everySteps
                : 50))'
            - fieldPath: .checkpoint.everyMinutes
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (((has(self.checkpoint) && has(self.checkpoint.everyMinutes)) ? self.checkpoint.everyMinutes
                : 15.0) == ((has(oldSelf.checkpoint) && has(oldSelf.checkpoint.everyMinutes)) ? oldSelf.checkpoint.everyMinutes
                : 15.0))'
            - fieldPath: .checkpoint.keep
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (((has(self.checkpoint) && has(self.checkpoint.keep)) ? self.checkpoint.keep : 2) == ((has(oldSelf.checkpoint)
                && has(oldSelf.checkpoint.keep)) ? oldSelf.checkpoint.keep : 2))'
            - fieldPath: .evaluation.everySteps
              message: can change only while the run is suspended
              rule: '((has(self.suspend)) ? self.suspend : false) || ((has(oldSelf.suspend)) ? oldSelf.suspend :
                false) || (((has(self.evaluation) && has(self.evaluation.everySteps)) ? self.evaluation.everySteps
                : 50) == ((has(oldSelf.evaluation) && has(oldSelf.evaluation.everySteps)) ? oldSelf.evaluation.everySteps
                : 50))'
            - fieldPath: .checkSync
              message: cannot change once the run exists
              rule: (has(self.checkSync)) == (has(oldSelf.checkSync)) && (!(has(self.checkSync)) || self.checkSync
                == oldSelf.checkSync)
            - fieldPath: .training.steps
              message: can only be raised
              rule: '((has(self.training) && has(self.training.steps)) ? self.training.steps : 200) >= ((has(oldSelf.training)
                && has(oldSelf.training.steps)) ? oldSelf.training.steps : 200)'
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
              reward:
                type: number
                description: Its mean reward.
              tokensPerSecond:
                type: number
                description: Completion tokens trained each second.
              evalBefore:
                type: number
                description: Mean reward on the held-out rows before training.
              evalAfter:
                type: number
                description: The same after it.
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
                description: The same in a sentence.
              observedGeneration:
                type: integer
              conditions:
                items:
                  properties:
                    type:
                      description: '`Complete`, `Failed` or `Suspended`. The first two are final.'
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
              restarts:
                description: 'Crashes counted against `backoffLimit`. Default: 0.'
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
                    description: With the next three fields, what `grpo download` needs to start a pod that reads
                      the claim.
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
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 40 lower-case letters, digits and hyphens, and start with a letter
          rule: size(self.metadata.name) <= 40 && self.metadata.name.matches('^[a-z][a-z0-9-]*$')
        - fieldPath: .spec.training.steps
          message: the run has finished; to train further, start a new run on its storage
          rule: '!(has(oldSelf.status) && has(oldSelf.status.completionTime)) || ((has(self.spec.training) && has(self.spec.training.steps))
            ? self.spec.training.steps : 200) == ((has(oldSelf.spec.training) && has(oldSelf.spec.training.steps))
            ? oldSelf.spec.training.steps : 200)'
        description: Trains a language model with GRPO.
