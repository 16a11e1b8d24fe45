/* Calls of Windows 10 that Wine 8 lacks. Only the tests' copies of zig and of safetensors get them from here. */
#include <windows.h>
#include <ntsecapi.h>

#define EXPORT __declspec(dllexport)
#define IN_WINE(function) ((__typeof__(&function))GetProcAddress(GetModuleHandleA("ntdll"), #function))

#define INVALID_PARAMETER 0xC000000D
#define FILE_LOCK_CONFLICT 0xC0000054
#define LOCK_NOT_GRANTED 0xC0000055
enum { FILE_BASIC = 4, FILE_DISPOSITION_EX = 64, FILE_RENAME_EX = 65 };

EXPORT BOOL ProcessPrng(void *data, SIZE_T size) { return RtlGenRandom(data, size); }

/* Wine refuses a block for the status, and has another code for a lock that is taken. */
EXPORT ULONG NtLockFile(HANDLE file, HANDLE event, void *routine, void *context, void *block, void *offset,
                        void *length, void *key, BOOLEAN at_once, BOOLEAN exclusive)
{
    ULONG status = IN_WINE(NtLockFile)(file, event, routine, context, NULL, offset, length, key, at_once, exclusive);
    return status == FILE_LOCK_CONFLICT ? LOCK_NOT_GRANTED : status;
}

EXPORT ULONG NtUnlockFile(HANDLE file, void *block, void *offset, void *length, void *key)
{
    return IN_WINE(NtUnlockFile)(file, NULL, offset, length, NULL);
}

/* A file system without the newer ways to delete and rename answers so, and zig then takes the older ones. */
EXPORT ULONG NtSetInformationFile(HANDLE file, void *block, void *information, ULONG size, int kind)
{
    if (kind == FILE_DISPOSITION_EX || kind == FILE_RENAME_EX)
        return INVALID_PARAMETER;
    return IN_WINE(NtSetInformationFile)(file, block, information, size, kind);
}

/* Wine looks for a name in the working directory, even if the caller gave another folder. */
EXPORT ULONG NtQueryAttributesFile(void *name, void *information)
{
    ULONG NtOpenFile(HANDLE *, ULONG, void *, void *, ULONG, ULONG);
    ULONG NtQueryInformationFile(HANDLE, void *, void *, ULONG, int);
    HANDLE file;
    void *block[2];
    ULONG status = IN_WINE(NtOpenFile)(&file, FILE_READ_ATTRIBUTES, name, block, FILE_SHARE_VALID_FLAGS, 0);
    if (status)
        return status;
    status = IN_WINE(NtQueryInformationFile)(file, block, information, sizeof(FILE_BASIC_INFO), FILE_BASIC);
    CloseHandle(file);
    return status;
}
