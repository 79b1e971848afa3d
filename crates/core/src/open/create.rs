//! Making a volume. An empty tree takes no pages, so this takes the same time at any size.

use std::sync::Arc;

use crate::crypto::{RegionKey, VolumeKey};
use crate::engine::{Engine, Start};
use crate::format::{
    FilledSlot, HEADER_BLOCKS, Head, History, KEY_SLOTS, KeyedHeader, ROOT_BLOCKS, RegionRoot,
    Root, StoredHeader,
};
use crate::sealing::requested_crypt;
use crate::store::{Store, View, copies};
use crate::units::{CryptId, StoreId};
use crate::{Access, BlockDevice, Format, Host, KeySlot, Result, SlotKey};

pub(crate) fn create(
    device: Arc<dyn BlockDevice>,
    host: Arc<dyn Host>,
    format: &Format,
    slot: &KeySlot,
    slot_key: &SlotKey,
    access: &Access,
) -> Result<Engine> {
    let geometry = format.geometry()?;
    requested_crypt(&*host, &format.crypt, geometry.extra_room_bytes())?;
    let metadata_crypt = requested_crypt(&*host, &format.metadata_crypt, 0)?;
    let key = VolumeKey::random(&*host)?;

    let mut header = StoredHeader {
        stamp: Head::default().next(&*host)?,
        based_on: Head::default(),
        volume_id: [0; 16],
        size_bytes: format.size_bytes,
        geometry,
        metadata_crypt: format.metadata_crypt.clone(),
        slots: [const { None }; KEY_SLOTS],
        old_key: None,
        has_had_snapshots: false,
        is_multi_host: false,
    };
    host.fill_random(&mut header.volume_id)?;
    header.slots[0] = Some(FilledSlot::new(&*host, &*metadata_crypt, (slot, slot_key), &key)?);
    if !header.fits() {
        return Err(crate::Error::invalid("the key slot is too large for a header"));
    }

    let region =
        RegionRoot::new(&geometry, format.size_bytes, CryptId(0), RegionKey::random(&*host)?);
    let head = Head::default().next(&*host)?;
    let root = Root {
        stamp: Head::default().next(&*host)?,
        marks: [header.stamp.digest; 3],
        header: header.stamp,
        head,
        history: History::starting_at(head),
        size_bytes: format.size_bytes,
        span_bytes: format.size_bytes,
        crypt_names: vec![format.crypt.clone()],
        regions: [Some(region), None],
        preallocated: format.preallocate,
        ..Root::default()
    };
    let header = KeyedHeader::new(&header, key, &*metadata_crypt);
    let store = Arc::new(Store::new(device));
    let (keys, stores) = ((Arc::clone(&header.key), metadata_crypt), [Some(store.clone()), None]);
    let view = View::new(&*host, (root, geometry), keys, stores, access.cache_bytes);

    store.grow_to(view.primary().root.end_block())?;
    view.primary().reserve_with_log()?;
    // The header comes last: until it is there, the store is not a volume.
    copies::write_in_turn(&store, ROOT_BLOCKS, &copies::seal_root(&*host, &view)?)?;
    copies::write_in_turn(&store, HEADER_BLOCKS, &header.block_for(StoreId::default()))?;

    let start = Start::at(&view.root);
    Engine::new(host, header, view, start, access.read_only)
}
