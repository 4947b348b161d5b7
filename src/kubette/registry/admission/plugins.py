"""Upstream's default plugins, in its order."""

from kubette.registry.admission.certificates import (
    CertificateApproval,
    CertificateSigning,
    CertificateSubjectRestriction,
)
from kubette.registry.admission.chain import Plugin
from kubette.registry.admission.dynamic.plugins import MutatingWebhooks, ValidatingPolicies, ValidatingWebhooks
from kubette.registry.admission.ingress_class import DefaultIngressClass
from kubette.registry.admission.limit_ranges import LimitRanger
from kubette.registry.admission.namespaces import NamespaceLifecycle
from kubette.registry.admission.pod_security import PodSecurity
from kubette.registry.admission.quotas import Quotas
from kubette.registry.admission.scheduling import (
    DefaultTolerations,
    NewNodeTaint,
    OneDefaultPriority,
    PodPriority,
    RuntimeClasses,
)
from kubette.registry.admission.service_accounts import ServiceAccounts
from kubette.registry.admission.storage import ClaimResize, DefaultStorageClass, StorageProtection

PLUGINS: list[type[Plugin]] = [
    NamespaceLifecycle,
    LimitRanger,
    ServiceAccounts,
    NewNodeTaint,
    PodSecurity,
    PodPriority,
    OneDefaultPriority,
    DefaultTolerations,
    DefaultStorageClass,
    StorageProtection,
    ClaimResize,
    RuntimeClasses,
    CertificateApproval,
    CertificateSigning,
    CertificateSubjectRestriction,
    DefaultIngressClass,
    MutatingWebhooks,
    ValidatingPolicies,
    ValidatingWebhooks,
    Quotas,
]
